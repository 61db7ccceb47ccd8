"""Keep track of which tensors are the weights, and what they are called.

They are the state of live modules, optimizers' parameters and the leaves of a backward pass. We keep a module's or
optimizer's tensors only while it lives, so memory is freed when it would be without us.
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
    slots: list[Slot] = field(default_factory=list)


class Weights:
    """The process's weights by name. The list is cached, and rebuilt when a module or an optimizer changes."""

    def __init__(self, on_deleted: Callable[[], None]) -> None:
        """`on_deleted` is called when a module or an optimizer that has weights is garbage collected."""
        self._on_deleted = on_deleted
        self._holders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._changed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._leaves: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._leaf_names: dict[int, str] = {}
        self._owners: dict[int, _Owner] = {}
        self._deleted: list[_Owner] = []
        self._labels: Counter[str] = Counter()
        self._slots: list[Slot] = []
        self._names: tuple[str, ...] = ()
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._optimized: dict[int, tuple[tuple[int, ...], tuple[str, ...]]] = {}  # parameters' ids and names
        self._stale = True
        self.module_names: dict[int, str] = {}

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

    def names_of(self, tensors: list[torch.Tensor]) -> tuple[str, ...]:
        """Return the name of each tensor. One that is no weight is named by its position."""
        by_id = {id(tensor): name for name, tensor in zip(*self.current(), strict=True)}
        return tuple(by_id.get(id(tensor), f"tensor {index}") for index, tensor in enumerate(tensors))

    def notice_leaves(self, leaves: Iterable[torch.Tensor]) -> None:
        """Count as weights those leaves of a backward pass that no module or optimizer has."""
        known = set(map(id, self.current()[1]))
        for leaf in leaves:
            if id(leaf) not in known:
                self._leaves[id(leaf)] = leaf
                self._leaf_names[id(leaf)] = self._label(leaf, "tensor")
        self._leaf_names = {key: self._leaf_names[key] for key in self._leaves}

    def current(self) -> Named:
        """Return all weights as they are now, with their names."""
        if self._stale or self._changed:
            self._refresh()
        try:
            tensors = list(map(operator.getitem, self._containers, self._keys))
        except LookupError:
            self._stale = True
            return self.current()
        names = self._names
        if NoneType in set(map(type, tensors)):
            names, tensors = _present(self._slots)
        if self._leaves:
            leaves = list(self._leaves.items())
            names += tuple(self._leaf_names[key] for key, _ in leaves)
            tensors += [leaf for _, leaf in leaves]
        return names, tensors

    def take_deleted(self) -> Named:
        """Return the last weights of the owners deleted since the previous call, and drop our references to them."""
        deleted, self._deleted = self._deleted, []
        if deleted:
            self._slots, self._containers, self._stale = [], [], True
        return _present([slot for owner in deleted for slot in owner.slots])

    def _refresh(self) -> None:
        """Rebuild the list of weights. A shared tensor belongs to its first owner, and modules come first."""
        if not self._labels:
            gc.collect()  # garbage must not count in one run and be gone in the next
        self._stale = False
        self._changed.clear()
        live = [holder for holder in self._holders.values() if hasattr(holder, "__dict__")]
        modules = [holder for holder in live if "_modules" in vars(holder)]
        nested = {id(child) for module in modules for _, child in module._modules.items()}
        roots = [module for module in modules if id(module) not in nested and not _made_by_compiler(module)]
        optimizers = [holder for holder in live if not isinstance(holder, torch.nn.Module)]
        seen: set[int] = set()
        before, self._owners, self.module_names = self._owners, {}, {}
        for holder in roots + optimizers:
            is_module = isinstance(holder, torch.nn.Module)
            all_slots = _module_slots(holder) if is_module else _group_slots(holder)
            slots = [slot for slot in all_slots if _is_first_use(slot, seen)]
            if not slots:
                continue
            owner = before.get(id(holder)) or self._new_owner(holder)
            owner.slots = [
                (_variable_name(container[key]) or f"{owner.label}.{name}", container, key)
                for name, container, key in slots
            ]
            self._owners[id(holder)] = owner
            if is_module:
                self.module_names |= {id(m): name for name, m in holder.named_modules(prefix=owner.label)}
        self._slots = [slot for owner in self._owners.values() for slot in owner.slots]
        self._names = tuple(name for name, _, _ in self._slots)
        self._containers, self._keys = [slot[1] for slot in self._slots], [slot[2] for slot in self._slots]
        self._optimized = {key: (ids, ()) for key, (ids, _) in self._optimized.items() if key in self._holders}
        for key in seen & set(self._leaves):
            del self._leaves[key]

    def _new_owner(self, holder: Any) -> _Owner:
        """Name a module or an optimizer, and watch for its deletion."""
        key = id(holder)

        def on_collected(_: object) -> None:
            if (owner := self._owners.pop(key, None)) is not None:
                self._deleted.append(owner)
                self._on_deleted()

        return _Owner(self._label(holder, type(holder).__name__), weakref.ref(holder, on_collected))

    def _label(self, value: object, fallback: str) -> str:
        """Make a unique name for `value`, from the script's variable if it has one."""
        label = _variable_name(value) or fallback
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label}#{self._labels[label]}"


def state_of(module: torch.nn.Module, table: str) -> Iterator[torch.Tensor]:
    """Yield the tensors in `_parameters` or `_buffers` of a module and its children.

    It avoids `parameters()`, which scripts override.
    """
    for _, part in torch.nn.Module.named_modules(module):
        yield from (tensor for _, tensor in getattr(part, table).items() if tensor is not None)


def _variable_name(value: object) -> str | None:
    """Return the name of a global variable of the script that refers to `value`."""
    if value is None:
        return None
    script = vars(sys.modules["__main__"])
    return next((name for name, other in list(script.items()) if other is value), None)


def _made_by_compiler(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) and torch_compat.DYNAMO_GRAPH_ATTRIBUTE in vars(module)


def _module_slots(root: torch.nn.Module) -> list[Slot]:
    """List the slots of a module's parameters and buffers. An empty buffer counts, as it may be set later."""
    return [
        (f"{path}.{key}".lstrip("."), container, key)
        for path, module in root.named_modules()
        for container in (module._parameters, module._buffers)
        for key, tensor in container.items()
        if tensor is not None or container is module._buffers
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


def _present(slots: list[Slot]) -> Named:
    """Return the names and tensors of the slots that still have one."""
    found = {}
    for name, container, key in slots:
        try:
            if container[key] is not None:
                found[name] = container[key]
        except LookupError:
            continue
    return tuple(found), list(found.values())
