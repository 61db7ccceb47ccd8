"""The dispatch mode through which follow-up runs see every op."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from ..context import Context
from ..observer import Observer
from ..shield import set_eval_frame
from .origins import Origins
from .refusals import Refusals

Handler = Callable[[Any, Any, Any], Any]


def run_op(op: Any, args: Any, kwargs: Any) -> Any:
    return op(*args, **kwargs)


class OpMode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, origins: Origins, handler: Handler) -> None:
        super().__init__()
        self._mark = origins.mark
        self.handler = handler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, torch.compile falls back to eager mode, and its faults vanish."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # we turn it off ourselves, at a tenth of the cost

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        compiler = set_eval_frame(None)
        try:
            self._mark()
            return self.handler(op, args, kwargs or {})
        finally:
            set_eval_frame(compiler)


def start_tracing(context: Context, observer: Observer) -> None:
    origins = Origins(context, observer)
    handler: Handler = Refusals(origins) if context.settings.changes.permit_refused else run_op
    mode = OpMode(origins, handler)
    mode.__enter__()
    context.before_exit.append(lambda: setattr(mode, "handler", run_op))
