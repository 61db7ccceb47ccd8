"""Follow each pass over a DataLoader: the indices of its batches, and whether the script trains on them."""

import numbers
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader

from .. import torch_compat
from ..context import Context
from ..patching import Function, around
from .threads import Observers

Indices = tuple[int, ...] | None  # of one batch. None if they are no integers, as with an IterableDataset.


@dataclass(eq=False)
class Epoch:
    """One pass over a loader."""

    loader: weakref.ref[Any]
    asked_for: deque[Any] = field(default_factory=deque)  # indices that the sampler gave, of batches still to come
    backward_count: int | None = None  # when it last gave a batch
    trains: bool = False  # there was a backward pass between two of its batches
    substitute: Iterator[Any] | None = None  # gives the indices in place of the sampler


@dataclass
class Loaders:
    """Callbacks. `on_begin` says whether to follow that pass, and most runs follow none."""

    on_begin: list[Callable[[Epoch], bool]] = field(default_factory=list)
    before_order: list[Callable[[Epoch], None]] = field(default_factory=list)  # the sampler's first draw
    on_batch: list[Callable[[Epoch, Indices], None]] = field(default_factory=list)  # with () at the end


def install(context: Context, observers: Observers) -> Loaders:
    loaders = Loaders()
    epochs: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()  # by iterator
    starting: list[Epoch] = []  # an iterator with workers asks for indices as it is made

    def begin(original: Function, loader: Any) -> Any:
        epoch = Epoch(weakref.ref(loader))
        wanted: list[bool] = []
        if observers.local.observer in (observers.lead, None) and not starting:
            context.record.safely(lambda: wanted.extend(callback(epoch) for callback in loaders.on_begin))()
        if not any(wanted):
            return original(loader)
        starting.append(epoch)
        try:
            iterator = original(loader)
        finally:
            starting.clear()
        if isinstance(iterator, torch_compat.LoaderIterator):
            epochs[iterator] = epoch
        return iterator

    def next_index(original: Function, iterator: object) -> Any:
        if (epoch := starting[0] if starting else epochs.get(iterator)) is None:
            return original(iterator)
        for callback in loaders.before_order if not epoch.asked_for and epoch.backward_count is None else ():
            context.record.safely(callback)(epoch)
        indices = original(iterator) if epoch.substitute is None else next(epoch.substitute)
        epoch.asked_for.append(indices)
        return indices

    @context.record.safely
    def tell(epoch: Epoch, has_batch: bool) -> None:
        count = observers.lead.backward_count
        epoch.trains |= epoch.backward_count not in (None, count)
        epoch.backward_count = count
        indices = _as_indices(epoch.asked_for.popleft()) if has_batch and epoch.asked_for else ()
        for callback in loaders.on_batch:
            callback(epoch, indices)

    def next_batch(original: Function, iterator: object) -> Any:
        if (epoch := epochs.get(iterator)) is None:
            return original(iterator)
        try:
            batch = original(iterator)
        except StopIteration:
            tell(epoch, False)
            raise
        tell(epoch, True)
        return batch

    around(DataLoader, "__iter__", begin)
    torch_compat.patch_next_index(next_index)
    around(torch_compat.LoaderIterator, "__next__", next_batch)
    return loaders


def _as_indices(given: Any) -> Indices:
    items = given if type(given) in (list, tuple) else [given]
    return tuple(map(int, items)) if all(isinstance(item, numbers.Integral) for item in items) else None


def samplers_of(loader: Any) -> list[Any]:
    """Return a loader's samplers, and those that they wrap. It reads no property."""
    found: list[Any] = [loader]
    for holder in found:
        for value in map(getattr(holder, "__dict__", {}).get, ("batch_sampler", "sampler")):
            found += [] if value is None or any(value is one for one in found) else [value]
    return found[1:]
