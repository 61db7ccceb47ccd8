"""Keep track of which tensors are the weights, and what they are called.

They are the state of live modules, optimizers' parameters and the leaves of a backward pass. We keep a layer's or
optimizer's tensors only while it lives, so memory is freed when it would be without us. We hold no weak reference to
them either, since torch refuses to swap a parameter that has one, as `.to()` does under FSDP2.
"""

import gc
import itertools
import operator
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import torch

from .. import torch_compat

Slot = tuple[str, Any, Any]  # name, container, key: a buffer may be replaced at any time
Named = tuple[tuple[str, ...], list[torch.Tensor]]


@dataclass
class _Owner:
    """An outermost module or an optimizer, with the slots of the tensors that are named after it."""

    label: str
    ref: weakref.ref[Any]
    # By the id of the layer that has them. The reference tells us when that layer is deleted.
    layers: dict[int, tuple[weakref.ref[Any], list[Slot]]] = field(default_factory=dict)

    def slots(self) -> list[Slot]:
        return [slot for _, slots in list(self.layers.values()) for slot in slots]


class Weights:
    """One observer's weights by name. The list is cached, and rebuilt when a module or an optimizer changes."""

    def __init__(self, on_deleted: Callable[[], None]) -> None:
        """`on_deleted` is called when a model, a layer or an optimizer that has weights is garbage collected."""
        self._on_deleted = on_deleted
        self._is_finalizing = sys.is_finalizing  # a model may be freed after Python has cleared our globals
        self._holders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._changed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._leaves: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()  # in no module
        self._leaf_names: dict[int, str] = {}
        self._owners: dict[int, _Owner] = {}
        self._deleted: list[Slot] = []
        self._labels: Counter[str] = Counter()
        self._optimized: dict[int, tuple[tuple[int, ...], tuple[str, ...]]] = {}  # parameters' ids and names
        self.module_names: dict[int, str] = {}
        self.any_parameters = False  # whether a module has ever registered one
        self._drop_cache()

    def _drop_cache(self) -> None:
        self._stale = True
        self._slots: list[Slot] = []
        self._names: tuple[str, ...] = ()
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._slot_by_id: dict[int, Slot] = {}

    def notice(self, holder: Any, changed: bool = True) -> None:
        """Register a module or an optimizer. `changed` says that a known one may have a new member."""
        if changed or id(holder) not in self._holders:
            self._holders[id(holder)] = self._changed[id(holder)] = holder

    def notice_optimizer(self, optimizer: Any) -> Named:
        """Register an optimizer, and return its parameters with their names."""
        parameters = list(itertools.chain.from_iterable(group["params"] for group in optimizer.param_groups))
        ids = tuple(map(id, parameters))
        known = self._optimized.get(id(optimizer))
        if known is None or known[0] != ids or not known[1] or self._stale or self._changed:
            self.notice(optimizer, changed=known is None or known[0] != ids)
            names = self.names_of(parameters)
            known = self._optimized[id(optimizer)] = ids, names
        return known[1], parameters

    def notice_leaves(self, leaves: list[torch.Tensor]) -> None:
        """Count as weights those leaves of a backward pass that no module or optimizer has."""
        for leaf, name in zip(leaves, self.find_names(leaves), strict=True):
            if name is None:
                self._leaves[id(leaf)] = leaf
                self._leaf_names[id(leaf)] = self._label(_variable_names().get(id(leaf), "tensor"))
        self._leaf_names = {key: self._leaf_names[key] for key in self._leaves}

    def name_of_module(self, module: torch.nn.Module) -> str:
        """Return the name with which those of a module's weights begin, or else that of its class."""
        self._refresh_if_due()
        return self.module_names.get(id(module)) or type(module).__name__

    def names_of(self, tensors: list[torch.Tensor]) -> tuple[str, ...]:
        """Return the name of each tensor. One that is no weight is named by its position."""
        return tuple(name or f"tensor {index}" for index, name in enumerate(self.find_names(tensors)))

    def find_names(self, tensors: list[torch.Tensor]) -> list[str | None]:
        """Return the name of each tensor, or None for one that is no weight.

        Unless a tensor has been replaced, the time does not depend on how many other weights there are.
        """
        self._refresh_if_due()
        names = list(map(self._indexed_name, tensors))
        if None in names:
            self._slot_by_id = {id(_content(slot)): slot for slot in self._slots}
            names = list(map(self._indexed_name, tensors))
        return names

    def _indexed_name(self, tensor: torch.Tensor) -> str | None:
        slot = self._slot_by_id.get(id(tensor))
        if slot is not None and _content(slot) is tensor:
            return slot[0]
        return self._leaf_names[id(tensor)] if id(tensor) in self._leaves else None

    def current(self) -> Named:
        """Return all weights as they are now, with their names."""
        self._refresh_if_due()
        names, containers, keys = self._names, self._containers, self._keys
        try:
            tensors = list(map(operator.getitem, containers, keys))
        except LookupError:
            self._stale = True
            return self.current()
        if self._stale:  # the garbage collector ran just now
            return self.current()
        if NoneType in set(map(type, tensors)):
            names, tensors = _present(self._slots)
        if self._leaves:
            leaves = list(self._leaves.items())
            names += tuple(self._leaf_names[key] for key, _ in leaves)
            tensors += [leaf for _, leaf in leaves]
        return names, tensors

    def take_deleted(self) -> Named:
        """Return the last weights of what was deleted since the previous call, and drop our references to them."""
        deleted, self._deleted = self._deleted, []
        return _present(deleted)

    def _refresh_if_due(self) -> None:
        while self._stale or self._changed:
            self._refresh()

    def _refresh(self) -> None:
        """Rebuild the list of weights. A shared tensor belongs to its first owner, and modules come first."""
        if not self._labels and self._holders:
            gc.collect()  # garbage must not count in one run and be gone in the next
        live: list[Any] = [holder for ref in self._holders.valuerefs() if hasattr(holder := ref(), "__dict__")]
        self._stale = False
        self._changed.clear()
        modules = [holder for holder in live if "_modules" in vars(holder)]
        nested = {id(child) for module in modules for _, child in module._modules.items()}
        roots = [module for module in modules if id(module) not in nested and not _made_by_compiler(module)]
        optimizers = [holder for holder in live if not isinstance(holder, torch.nn.Module)]
        variables = _variable_names()
        seen: set[int] = set()
        before, self._owners, self.module_names = self._owners, {}, {}
        for holder in roots + optimizers:
            is_module = isinstance(holder, torch.nn.Module)
            layers = list(layers_of(holder)) if is_module else [("", holder)]
            found = [
                (layer, _module_slots(path, layer) if is_module else _group_slots(layer)) for path, layer in layers
            ]
            found = [(layer, [slot for slot in slots if _is_first_use(slot, seen)]) for layer, slots in found]
            if not any(slots for _, slots in found):
                continue
            owner = before.get(id(holder)) or self._new_owner(holder, variables)
            owner.layers = {
                id(layer): (self._watch_layer(id(holder), layer), _named(slots, owner.label, variables))
                for layer, slots in found
                if slots
            }
            self._owners[id(holder)] = owner
            if is_module:
                self.module_names |= {id(layer): f"{owner.label}.{path}".rstrip(".") for path, layer in layers}
        self._slots = [slot for owner in list(self._owners.values()) for slot in owner.slots()]
        self._names = tuple(name for name, _, _ in self._slots)
        self._containers, self._keys = [slot[1] for slot in self._slots], [slot[2] for slot in self._slots]
        self._slot_by_id = {}
        self._optimized = {key: (ids, ()) for key, (ids, _) in self._optimized.items() if key in self._holders}
        for key in seen & set(self._leaves):
            del self._leaves[key]

    def _new_owner(self, holder: Any, variables: dict[int, str]) -> _Owner:
        """Name a module or an optimizer, and watch for its deletion."""
        key = id(holder)

        def on_collected(_: object) -> None:
            if not self._is_finalizing() and (owner := self._owners.pop(key, None)) is not None:
                slots = owner.slots()
                owner.layers.clear()
                self._release(slots)

        return _Owner(self._label(variables.get(key, type(holder).__name__)), weakref.ref(holder, on_collected))

    def _watch_layer(self, owner_key: int, layer: Any) -> weakref.ref[Any]:
        """Return a reference that releases a layer's tensors if it is deleted while its model lives on."""
        key = id(layer)

        def on_collected(_: object) -> None:
            owner = None if self._is_finalizing() else self._owners.get(owner_key)
            if owner is not None and owner.ref() is not None and key in owner.layers:
                self._release(owner.layers.pop(key)[1])

        return weakref.ref(layer, on_collected)

    def _release(self, slots: list[Slot]) -> None:
        self._deleted += slots
        self._drop_cache()
        self._on_deleted()

    def _label(self, label: str) -> str:
        """Make a name unique."""
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label}#{self._labels[label]}"


def layers_of(root: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield a module and all inside it, each once, with its path. Scripts override `named_modules`, so we avoid it."""
    seen: set[int] = set()
    stack = [("", root)]
    while stack:
        path, layer = stack.pop()
        if layer is not None and id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            stack += reversed([(f"{path}.{name}" if path else name, child) for name, child in layer._modules.items()])


def state_of(module: torch.nn.Module, table: str) -> Iterator[torch.Tensor]:
    """Yield the tensors in `_parameters` or `_buffers` of a module and its children."""
    for _, layer in layers_of(module):
        yield from (tensor for _, tensor in getattr(layer, table).items() if tensor is not None)


def has_weights(module: torch.nn.Module) -> bool:
    """Whether a module has parameters, or keeps its weights as quantized and TorchScript modules do."""
    return any(
        isinstance(layer, torch.jit.ScriptModule)
        or ".quantized." in type(layer).__module__
        or any(tensor is not None for _, tensor in layer._parameters.items())
        for _, layer in layers_of(module)
    )


def _variable_names() -> dict[int, str]:
    """Return the names of the script's global variables, by the ids of their values."""
    variables = list(vars(sys.modules["__main__"]).items())
    return {id(value): name for name, value in reversed(variables) if value is not None}


def _named(slots: Iterable[Slot], label: str, variables: dict[int, str]) -> list[Slot]:
    """Give slots their full names. A tensor that is a global variable is named after that."""
    return [(variables.get(id(held[key])) or f"{label}.{name}", held, key) for name, held, key in slots]


def _made_by_compiler(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) and torch_compat.DYNAMO_GRAPH_ATTRIBUTE in vars(module)


def _module_slots(path: str, layer: torch.nn.Module) -> list[Slot]:
    """List the slots of a layer's own parameters and buffers. An empty buffer counts, as it may be set later."""
    return [
        (f"{path}.{key}".lstrip("."), container, key)
        for container in (layer._parameters, layer._buffers)
        for key, tensor in container.items()
        if tensor is not None or container is layer._buffers
    ]


def _group_slots(optimizer: Any) -> list[Slot]:
    return [
        (f"param_groups[{number}][{index}]", group["params"], index)
        for number, group in enumerate(optimizer.param_groups)
        for index in range(len(group["params"]))
    ]


def _is_first_use(slot: Slot, seen: set[int]) -> bool:
    """Whether the slot is empty or its tensor is not yet in `seen`, to which it is then added."""
    tensor = slot[1][slot[2]]
    if tensor is None:
        return True
    fresh = id(tensor) not in seen
    seen.add(id(tensor))
    return fresh


def _content(slot: Slot) -> torch.Tensor | None:
    try:
        return slot[1][slot[2]]
    except LookupError:
        return None


def _present(slots: list[Slot]) -> Named:
    """Return the names and tensors of the slots that still have one."""
    found = {slot[0]: tensor for slot in slots if (tensor := _content(slot)) is not None}
    return tuple(found), list(found.values())
