"""The dispatch mode through which follow-up runs see every op."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..patching import Function, around
from ..steps.threads import Observers
from .compiled_kernels import watch_kernels
from .failures import Failures
from .memory_fill import MemoryFiller
from .op_facts import FACTS, Handler, run_op
from .op_hashes import OpHasher
from .op_interceptor import OpInterceptor
from .op_origins import Origins
from .op_replay import OpReplay
from .refused_ops import RefusedOpRunner
from .script_streams import ScriptStreams, waiting_for_gpu
from .stream_races import StreamChecker

# Torch turns these off until a mode returns. An op that takes `x.conj()` inside, as `pinv` does, would then be wrong.
LAZY_SIGN_KEYS = (torch_compat.DispatchKey.Conjugate, torch_compat.DispatchKey.Negative)


class OpMode(torch_compat.DispatchMode):
    """A dispatch mode that calls `mark` at every op, and passes the op to `handler`."""

    supports_higher_order_operators = True

    def __init__(self, mark: Callable[[], None], failures: Failures, handler: Handler) -> None:
        super().__init__()
        self._mark = mark
        self._failures = failures
        self.handler = handler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile work under this mode. It would else fall back to eager mode, and its faults vanish."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        compiler, handler = torch_compat.set_eval_frame(None), self.handler
        try:
            try:
                FACTS[op]
                self._mark()
                for key in LAZY_SIGN_KEYS:
                    torch_compat.set_key_excluded(key, False)
            except Exception as error:
                self._failures.add(str(op), error)
                handler = run_op
            if types and isinstance(op, torch_compat.OpOverload) and any(map(_wraps_tensors, types)):
                return NotImplemented  # the subclass goes first, and we see the ops that it runs on its inner tensors
            return handler(op, args, kwargs or {})
        finally:
            torch_compat.set_eval_frame(compiler)


def _wraps_tensors(kind: type) -> bool:
    """Whether a tensor subclass keeps its values in ordinary tensors, as DTensor does."""
    return hasattr(kind, "__tensor_flatten__")


def start_tracing(context: Context, observers: Observers, streams: ScriptStreams) -> None:
    """Chain the handlers that this run needs, each around the one before it, and send ops through them.

    If replay is the only one, the cheaper `OpInterceptor` takes the place of the dispatch mode.
    """
    intervention, instruments = context.settings.intervention, context.settings.instruments
    failures = Failures(context.record)
    origins = Origins(context, observers, failures)
    handler: Handler = RefusedOpRunner(context.record, origins, failures) if intervention.permit_refused else run_op
    if intervention.fills:
        handler = MemoryFiller(context, origins, failures, handler)
    if intervention.waits_for_gpu:
        handler = waiting_for_gpu(handler)
        _enter_in_new_threads(failures, waiting_for_gpu(run_op))
    intervening, replay, checker = handler, None, None
    if instruments.replay_ops:
        handler = replay = OpReplay(context, observers, origins, failures, streams, handler)
    if instruments.hash_ops:
        handler = OpHasher(context, observers, origins, failures, handler)
    if instruments.check_streams:
        checker = StreamChecker(context, observers, origins, failures, streams)
        handler = checker.around(handler)
        _enter_in_new_threads(failures, checker.around(run_op))
    if replay or checker:
        watch_kernels(context, origins, failures, replay, checker)
    if replay and handler is replay and intervening is run_op:
        OpInterceptor(context, observers, origins, failures, replay)
        return
    mode = OpMode(origins.mark, failures, handler)
    mode.__enter__()

    def in_child(op: Any, args: Any, kwargs: Any) -> Any:
        """Handle an op in a forked child. A loader's worker gets the interventions, but not the instruments."""
        return (intervening if torch.utils.data.get_worker_info() else handler)(op, args, kwargs)

    os.register_at_fork(after_in_child=lambda: setattr(mode, "handler", in_child))
    context.before_exit.append(lambda: setattr(mode, "handler", run_op))


def _enter_in_new_threads(failures: Failures, handler: Handler) -> None:
    """Send the ops of each new thread, such as a prefetcher's, to `handler`. A dispatch mode holds for one thread."""

    def run_thread(original: Function, thread: threading.Thread) -> None:
        with OpMode(lambda: None, failures, handler):
            original(thread)

    around(threading.Thread, "_bootstrap", run_thread)
