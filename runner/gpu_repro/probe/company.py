"""Signs that a script needs the machine to itself, and signs that it chooses kernels by timing them."""

from typing import Any

from . import gate
from .context import Context
from .patching import Function


def install(context: Context) -> None:
    turns = context.turns
    if not context.settings.company:
        return

    def alone(reason: str) -> Function:
        def call(original: Function, *args: Any, **kwargs: Any) -> Any:
            turns.alone(reason)
            return original(*args, **kwargs)

        return call

    def tune(original: Function, *args: Any, **kwargs: Any) -> Any:
        turns.claim()
        return original(*args, **kwargs)

    for framework in ("jax", "tensorflow"):  # they take most of the card as they start
        context.after_import(framework, lambda _: turns.alone(gate.FRAMEWORK))
    context.patch("torch.distributed.distributed_c10d", "rendezvous", alone(gate.PROCESSES))
    context.patch("torch.cuda", "mem_get_info", alone(gate.MEMORY))  # it may size its batches by the answer
    context.patch("triton.runtime.autotuner", "Autotuner._bench", tune)
    context.after_import("torch._inductor.compile_fx", lambda _: turns.claim())
