"""Note choices that timing makes: results taken as they finish, and autotuned kernels. Pin those named."""

from collections.abc import Iterator
from typing import Any

from ..context import Context
from ..patching import Function
from ..protocol.events import CompletionOrderUsed
from ..protocol.settings import Source


def install(context: Context) -> None:
    def must_order(what: str) -> bool:
        """Returns whether this use is to be put in order."""
        site = context.sites.here()
        context.record.event(CompletionOrderUsed(what, site=site))
        return context.is_controlled(Source.COMPLETION_ORDER, site)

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
