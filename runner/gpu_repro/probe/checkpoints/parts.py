"""What is kept of a file: its parts, such as tensors, keys or columns, each with a digest."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import CannotSplit
from .masks import Masks, ids_in, without_ids
from .streams import CHUNK

DIGEST_BYTES = 8
MAX_PARTS = 50_000
OVERFLOW_PART = "the rest"  # the values beyond MAX_PARTS share one digest under this name
MAX_NAME_CHARACTERS = 1 << 23  # of all names together
MAX_MASKED_CHARACTERS = 1 << 16  # in a longer text, only the run's folder is masked
MAX_RUN_IDS = 3  # a list with more different ids than this holds data, such as the names of images
CLASS_KEY = "__class__"  # the key under which an object's class is named


@dataclass(frozen=True, slots=True)
class Part:
    """One tensor, key, column or zip member of a file, or the whole file."""

    name: str  # empty for a whole file
    digest: str
    all_nan: bool = False
    layout: str = ""  # a tensor's dtype and shape, "list", or "list of" its first tensor's. The digest covers it.
    masked: str = ""  # the digest without the run's paths, times and ids, if the value holds any
    is_rng: bool = False  # it is the state of a random number generator

    @property
    def stable_digest(self) -> str:
        return self.masked or self.digest

    def encoded(self) -> str:
        """Return the digests as a record holds them. The name and the layout are kept apart, as saves share them."""
        return f"{self.digest}:{self.masked}:{'rng' * self.is_rng}".rstrip(":")

    @staticmethod
    def decode(name: str, layout: str, encoded: str) -> "Part":
        digest, masked, kind = f"{encoded}::".split(":")[:3]
        return Part(name, digest, layout=layout, masked=masked, is_rng=bool(kind))


class Place(NamedTuple):
    """Where a value lies in a file. Values with the same name, such as the cells of a column, make one part."""

    name: str = ""
    position: str = ""  # tells it from the other values of that name
    masked_keys: str = ""  # the keys on the way to it that are masked in `name`

    def key(self, key: object) -> "Place":
        return Place(f"{self.name}.{key}" if self.name else str(key), self.position, self.masked_keys)

    def item(self, index: object) -> "Place":
        return Place(self.name, f"{self.position}/{index}", self.masked_keys)


@dataclass(slots=True)
class _Unfinished:
    """A part while its values come in. Whether its ids are data is known only at the end, so it has both digests."""

    layout: str
    digest: bytes = b""
    masked: bytes = b""
    without_ids: bytes = b""
    ids: list[int] = field(default_factory=list)
    all_nan: bool = False
    is_rng: bool = True

    def finish(self, name: str) -> Part:
        masked = self.without_ids if len(self.ids) <= MAX_RUN_IDS else self.masked
        stable = "" if masked == self.digest else masked.hex()
        return Part(name, self.digest.hex(), self.all_nan, self.layout, stable, self.is_rng)


def digest_of(chunks: Iterable[bytes]) -> bytes:
    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    return hashed.digest()[:DIGEST_BYTES]


def _extended(digest: bytes, text: str) -> bytes:
    return hashlib.blake2b(digest + text.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).digest()


class Parts:
    """Collects the values of one file into parts. A digest does not depend on its part's name, so a rename shows."""

    def __init__(self, masks: Masks) -> None:
        self.masks = masks
        self._parts: dict[str, _Unfinished] = {}
        self._name_characters = 0

    def add(self, place: Place, value: str, masked: str | None = None, is_rng: bool = False) -> None:
        """Add a value, given as a text that identifies it. `masked` is that text without what is specific to a run."""
        masked = value if masked is None else masked
        self._add(place, value, masked, masked, is_rng=is_rng)

    def add_array(self, place: Place, layout: str, content: str, all_nan: bool = False, is_rng: bool = False) -> None:
        value = f"array {layout} {content}"
        self._add(place, value, value, value, layout, is_rng).all_nan |= all_nan

    def add_bytes(self, place: Place, chunks: Iterable[bytes]) -> None:
        checksum = 0

        def checked() -> Iterator[bytes]:
            nonlocal checksum
            for chunk in chunks:
                checksum = zlib.crc32(chunk, checksum)
                yield chunk

        masked = f"bytes {digest_of(self.masks.chunks(checked())).hex()}"
        self.add(place, f"{masked} {checksum}", masked)

    def add_number(self, place: Place, number: float) -> None:
        self.add(place, repr(number), "a time" if self.masks.is_time_stamp(number) else None)

    def add_text(self, place: Place, text: str) -> None:
        if len(text) > MAX_MASKED_CHARACTERS:
            pieces = (text[at : at + CHUNK] for at in range(0, len(text), CHUNK))
            self.add_bytes(place, (piece.encode(errors="surrogatepass") for piece in pieces))
            return
        masked = self.masks.text(text)
        ids = ids_in(masked)
        part = self._add(place, f"text {text}", f"text {masked}", f"text {without_ids(masked) if ids else masked}")
        if ids and len(part.ids) <= MAX_RUN_IDS and hash(ids) not in part.ids:
            part.ids.append(hash(ids))

    def _add(
        self, place: Place, value: str, masked: str, no_ids: str, layout: str = "", is_rng: bool = False
    ) -> _Unfinished:
        name, position, masked_keys = place
        if name not in self._parts and len(self._parts) >= MAX_PARTS:
            name, position = OVERFLOW_PART, f"{name}/{position}"
        part = self._parts.get(name)
        if part is None:
            self._name_characters += len(name) + len(layout)
            if self._name_characters > MAX_NAME_CHARACTERS:
                raise CannotSplit
            as_list = f"list of {layout}" if layout else "list"
            part = self._parts[name] = _Unfinished(as_list if position else layout)
        is_plain = part.digest == part.without_ids and value == no_ids and not masked_keys
        part.digest = _extended(part.digest, f"{position}\0{masked_keys}\0{value}")
        part.masked = part.digest if is_plain else _extended(part.masked, f"{position}\0\0{masked}")
        part.without_ids = part.digest if is_plain else _extended(part.without_ids, f"{position}\0\0{no_ids}")
        part.is_rng &= is_rng
        return part

    def clear(self) -> None:
        """Forget all values, to read the file again in another way."""
        self._parts.clear()
        self._name_characters = 0

    def finish(self) -> tuple[Part, ...]:
        return tuple(part.finish(name) for name, part in self._parts.items())
