"""Record where results are taken in the order in which workers finish, and put them in order for an experiment."""

from collections.abc import Iterator
from typing import Any

from ..context import Context
from ..patching import Function
from ..protocol.events import CompletionOrderUsed
from ..protocol.settings import Source


def install(context: Context) -> None:
    """Patch `DataLoader(in_order=False)`, `Pool.imap_unordered` and `as_completed`."""

    def must_order(what: str) -> bool:
        """Record a use of completion order, and return whether this run controls it."""
        place = context.sites.place()
        context.record.event(CompletionOrderUsed(what, **place))
        return context.is_controlled(Source.COMPLETION_ORDER, place["site"])

    def create_loader(original: Function, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        if not getattr(loader, "in_order", True):
            loader.in_order = must_order("DataLoader")

    def imap_unordered(original: Function, pool: Any, *args: Any, **kwargs: Any) -> Any:
        return pool.imap(*args, **kwargs) if must_order("imap_unordered") else original(pool, *args, **kwargs)

    def as_completed(original: Function, fs: Any, *args: Any, **kwargs: Any) -> Any:
        def in_order() -> Iterator[Any]:
            for future in list(fs):
                yield from original([future], *args, **kwargs)

        return in_order() if must_order("as_completed") else original(fs, *args, **kwargs)

    context.patch("torch.utils.data.dataloader", "DataLoader.__init__", create_loader)
    context.patch("multiprocessing.pool", "Pool.imap_unordered", imap_unordered)
    context.patch("concurrent.futures", "as_completed", as_completed)
