"""The dispatch mode through which follow-up runs see every op."""

import os
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..steps.threads import Observers
from .compiled_kernels import watch_kernels
from .memory_fill import MemoryFiller
from .op_facts import Handler, run_op
from .op_hashes import OpHasher
from .op_interceptor import OpInterceptor
from .op_origins import Origins
from .op_replay import OpReplay
from .refused_ops import RefusedOpRunner


class OpMode(torch_compat.DispatchMode):
    """A dispatch mode that passes every op to `handler`."""

    supports_higher_order_operators = True

    def __init__(self, origins: Origins, handler: Handler) -> None:
        super().__init__()
        self._mark = origins.mark
        self.handler = handler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile work under this mode. It would else fall back to eager mode, and its faults vanish."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        compiler = torch_compat.set_eval_frame(None)
        try:
            self._mark()
            return self.handler(op, args, kwargs or {})
        finally:
            torch_compat.set_eval_frame(compiler)


def start_tracing(context: Context, observers: Observers) -> None:
    """Chain the handlers that this run needs, each around the one before it, and send ops through them.

    If replay is the only one, the cheaper `OpInterceptor` takes the place of the dispatch mode.
    """
    intervention, instruments = context.settings.intervention, context.settings.instruments
    origins = Origins(context, observers)
    handler: Handler = RefusedOpRunner(context.record, origins) if intervention.permit_refused else run_op
    if intervention.fills:
        handler = MemoryFiller(context, origins, handler)
    intervening = handler
    if instruments.replay_ops:
        handler = replay = OpReplay(context, observers, origins, handler)
        watch_kernels(context, replay)
        if intervening is run_op:
            OpInterceptor(context, observers, replay)
            return
    if instruments.hash_ops:
        handler = OpHasher(context, observers, origins, handler)
    mode = OpMode(origins, handler)
    mode.__enter__()

    def in_child(op: Any, args: Any, kwargs: Any) -> Any:
        """Handle an op in a forked child. A loader's worker gets the interventions, but not the instruments."""
        return (intervening if torch.utils.data.get_worker_info() else handler)(op, args, kwargs)

    os.register_at_fork(after_in_child=lambda: setattr(mode, "handler", in_child))
    context.before_exit.append(lambda: setattr(mode, "handler", run_op))
