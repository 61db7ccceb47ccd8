"""Detect that a script needs the machine to itself, or that it chooses kernels by timing them."""

import sys
from typing import Any

from ..context import Context
from ..patching import Function
from ..protocol.turn_taking import SerialReason

SEARCHES = ("max_autotune", "max_autotune_gemm", "max_autotune_pointwise", "coordinate_descent_tuning")


def install(context: Context) -> None:
    turns = context.turns
    if not context.settings.group_size:
        return

    def alone(reason: SerialReason) -> Function:
        def call(original: Function, *args: Any, **kwargs: Any) -> Any:
            turns.alone(reason)
            return original(*args, **kwargs)

        return call

    def tune(original: Function, *args: Any, **kwargs: Any) -> Any:
        turns.claim()
        return original(*args, **kwargs)

    for framework in ("jax", "tensorflow"):  # they take most of the GPU as they start
        context.after_import(framework, lambda _: turns.alone(SerialReason.FRAMEWORK))
    context.patch("torch.distributed.distributed_c10d", "rendezvous", alone(SerialReason.PROCESSES))
    context.patch("torch.cuda", "mem_get_info", alone(SerialReason.MEMORY))  # it may size its batches by the answer
    context.patch("triton.runtime.autotuner", "Autotuner._bench", tune)
    context.after_import("torch", lambda _: _watch_inductor(context))


def _watch_inductor(context: Context) -> None:
    from .. import torch_compat

    def lower(original: Function, *args: Any, **kwargs: Any) -> Any:
        """Take a turn if Inductor is to time kernels. Ordinary compiling is CPU work, and goes on side by side."""
        if any(getattr(sys.modules[torch_compat.INDUCTOR_CONFIG], name, False) for name in SEARCHES):
            context.turns.claim()
        return original(*args, **kwargs)

    context.patch(*torch_compat.LOWER_GRAPH, lower)
