"""Walk through an unpickled object or a JSON document, and add each of its leaves to a file's parts."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from .arrays import add_numpy_array
from .errors import CannotSplit
from .masks import ids_in, without_ids
from .parts import CLASS_KEY, MAX_RUN_IDS, Parts, Place, digest_of
from .unpickle import SETS, Global, LongString, Node, NumberRun, Storage, as_bytes, as_text

MAX_DEPTH = 150
MAX_KEY_CHARACTERS = 4096
MAX_PLACE_CHARACTERS = 1 << 16
MAX_REPEATED_VALUES = 200_000  # after so many, an object that occurs again is only referred to
MAX_NUMBERED_ITEMS = 100  # the items of a longer list share their names, like the rows of a table
MAX_NAMED_KEYS = 20_000  # and so do those of a larger dict

SCALARS = (int, float, str, type(None))
PLAIN_CONTAINERS = ("dict", "OrderedDict", "defaultdict")
MODULE_CONTAINERS = ("_modules", "_parameters", "_buffers")  # left out of names, which are then those of a state_dict
RUN_SPECIFIC_CLASSES = ("datetime", "date", "UUID")
RNG_CLASSES = ("Random", "Generator")  # a model may have such a name too, but its state is a dict
NUMPY_RNG_MAKERS = ("__randomstate_ctor", "__generator_ctor", "__bit_generator_ctor")
# Attributes in which torch keeps its own records: the versions of layers, cached hashes, and where a shard is stored.
BOOKKEEPING = {
    "OrderedDict": ("_metadata",),
    "DTensorSpec": ("_hash",),
    "DeviceMesh": ("_hash", "_thread_id"),
    "Metadata": ("storage_data", "storage_meta"),
}


class Leaves:
    """Adds every value in an object to `parts`, under its dotted name.

    `shared` has the ids of the containers that occur more than once. `add_tensor` is offered each object first, and
    says whether it was a tensor. A list of up to `numbered` containers has their indices in its names.
    """

    def __init__(
        self,
        parts: Parts,
        shared: Container[int] = (),
        add_tensor: "Callable[[Leaves, Node | Storage, Place], bool]" = lambda *_: False,
        numbered: int = MAX_NUMBERED_ITEMS,
    ) -> None:
        self.parts = parts
        self._shared = shared
        self._add_tensor = add_tensor
        self._numbered = numbered
        self._open: list[int] = []  # the containers on the way to the current value
        self._seen: dict[int, int] = {}
        self._in_repeat = False
        self._repeated = 0

    def add(self, value: Any, place: Place) -> None:
        self._repeated += self._in_repeat
        if isinstance(value, int | float):
            self.parts.add_number(place, value)
        elif (text := as_text(value)) is not None:
            self.parts.add_text(place, text)
        elif value is None or isinstance(value, Global | NumberRun):
            self.parts.add(place, repr(value))
        elif (chunks := as_bytes(value)) is not None:
            self.parts.add_bytes(place, chunks)
        elif isinstance(value, LongString):
            self.parts.add_bytes(place, value.chunks())
        else:
            self._add_once(value, place)

    def _add_once(self, container: Any, place: Place) -> None:
        """Add a container, unless it holds itself or has been repeated too often."""
        if len(self._open) > MAX_DEPTH or sum(map(len, place)) > MAX_PLACE_CHARACTERS:
            raise CannotSplit
        identity, in_repeat = id(container), self._in_repeat
        if identity in self._seen:
            if identity in self._open:
                self.parts.add(place, f"the container {len(self._open) - self._open.index(identity)} above")
                return
            if self._repeated > MAX_REPEATED_VALUES:
                self.parts.add(place, f"shared object {self._seen[identity]}")
                return
            self._in_repeat = True
        elif identity in self._shared:
            self._seen[identity] = len(self._seen)
        self._open.append(identity)
        if _is_rng_state(container):
            self.parts.add(place, self._digests(container)[0], is_rng=True)
        else:
            self._add_container(container, place)
        self._open.pop()
        self._in_repeat = in_repeat

    def _add_container(self, value: Any, place: Place) -> None:
        if isinstance(value, list | tuple):
            self._add_items(value, place)
        elif self._add_tensor(self, value, place) or self._add_numpy(value, place):
            pass
        elif value.kind in SETS:
            # In the order of their digests, as a set has none of its own.
            members = value.args[0] if value.args else value.items or ()
            self._add_items(sorted(members, key=lambda member: self._digests([member])[::-1]), place)
        elif value.kind in RUN_SPECIFIC_CLASSES and not place.position:  # in a list, they are data
            self.parts.add(place, self._digests((value.args, value.state))[0], masked=value.kind)
        elif value.kind.endswith("PosixPath") and all(isinstance(piece, str) for piece in value.args):
            self.parts.add_text(place, "/".join(value.args).replace("//", "/"))
        else:
            self._add_object(value, place)

    def _digests(self, container: Any) -> tuple[str, str]:
        """Return one digest for all in a container, and another that leaves out what is specific to a run."""
        outer, self.parts = self.parts, Parts(self.parts.masks)
        try:
            self._add_container(container, Place())
            found = self.parts.finish()
        finally:
            self.parts = outer
        whole = digest_of(ascii((part.name, part.digest)).encode() for part in found)
        stable = digest_of(ascii((part.name, part.stable_digest)).encode() for part in found)
        return whole.hex(), stable.hex()

    def _add_items(self, items: Sequence[Any], place: Place) -> None:
        if not items:
            self.parts.add(place, "empty")
        plain = (*SCALARS, NumberRun, LongString)
        are_numbered = len(items) <= self._numbered and not all(isinstance(item, plain) for item in items)
        for index, item in enumerate(items):
            self.add(item, place.key(index) if are_numbered else place.item(index))

    def _add_object(self, node: Node, place: Place) -> None:
        """Add an object's class, arguments, attributes, items and entries."""
        if node.kind not in PLAIN_CONTAINERS:
            self.parts.add(place.key(CLASS_KEY), node.kind)
        elif not node.entries:
            self.parts.add(place, "empty")
        if node.args and node.kind != "defaultdict":
            self.add(node.args[0] if len(node.args) == 1 else node.args, place)
        if isinstance(node.state, Node) and node.state.kind == "dict":
            omitted = BOOKKEEPING.get(node.kind, ())
            # A module has a dozen empty dicts of hooks.
            attributes = [pair for pair in node.state.pairs() if pair[0] not in omitted and not _is_empty(pair[1])]
            self._add_entries(attributes, place, unnamed=MODULE_CONTAINERS)
        elif node.state is not None:
            self.add(node.state, place)
        if node.items:
            self._add_items(node.items, place)
        self._add_entries(list(node.pairs()), place)

    def _add_entries(self, pairs: list[tuple[Any, Any]], place: Place, unnamed: tuple[str, ...] = ()) -> None:
        masks = self.parts.masks
        if len(pairs) > MAX_NAMED_KEYS and all(isinstance(key, SCALARS) for key, _ in pairs):
            pairs.sort(key=lambda pair: str(pair[0]))
            for key, value in pairs:
                self.add(value, place.item(masks.text(repr(key))))
            return
        ids = {ids_in(masks.text(key)) for key, _ in pairs if isinstance(key, str) and _name_of(key)}
        keys_are_data = len(ids - {()}) > MAX_RUN_IDS
        for index, (key, value) in enumerate(pairs):
            name = _name_of(key)
            if name is None:  # such as a parameter, in an optimizer's state
                self.add(key, place.key(index).key("key"))
                name = str(index)
            stable = masks.text(name) if keys_are_data else without_ids(masks.text(name))
            inner = place if name in unnamed else place.key(stable)
            self.add(value, inner if stable == name else inner._replace(masked_keys=place.masked_keys + name))

    def _add_numpy(self, node: Node, place: Place) -> bool:
        """Add an object if it is one of NumPy's arrays or scalars."""
        if node.kind == "_reconstruct" and isinstance(node.state, tuple) and len(node.state) == 5:
            _, shape, dtype, by_columns, data = node.state
        elif node.kind == "_frombuffer" and len(node.args) == 4:
            data, dtype, shape, order = node.args
            by_columns = order == "F"
        elif node.kind == "scalar" and len(node.args) == 2:
            (dtype, data), shape, by_columns = node.args, (), False
        else:
            return False
        if (chunks := as_bytes(data)) is None or not isinstance(dtype.args[0], str):  # it holds Python objects
            return False
        if any(dtype.state[2:5]) or len(dtype.state) > 8:  # it has fields, or a unit of time
            self.parts.add(place, self._digests(dtype)[0])
        descr = "".join([dtype.state[1], dtype.args[0]])
        add_numpy_array(self.parts, place, descr, shape, bool(by_columns), chunks)
        return True


def _name_of(key: Any) -> str | None:
    """Return a dict's key as a part of a name, if it is plain enough for that."""
    if isinstance(key, tuple) and len(key) <= MAX_NUMBERED_ITEMS and all(isinstance(item, SCALARS) for item in key):
        return str(key)
    name = str(key) if isinstance(key, SCALARS) else as_text(key)
    return name if name is not None and len(name) <= MAX_KEY_CHARACTERS else None


def _is_empty(value: Any) -> bool:
    if not isinstance(value, Node) or value.kind not in (*PLAIN_CONTAINERS, *SETS):
        return False
    return not (value.entries or value.items or value.state or any(value.args))


def _is_rng_state(value: Any) -> bool:
    """Whether a value is a random number generator, or the state of one of Python's or NumPy's."""
    if isinstance(value, Node):
        first_key = value.entries[0] if value.kind == "dict" and value.entries else None
        is_generator = value.kind in RNG_CLASSES and isinstance(value.state, tuple)
        return is_generator or value.kind in NUMPY_RNG_MAKERS or first_key == "bit_generator"
    if not isinstance(value, tuple) or len(value) not in (3, 5):
        return False
    return value[0] == "MT19937" or (value[0] == 3 and isinstance(value[1], tuple) and len(value[1]) == 625)
