"""Notice that a run which shares the machine would be changed by that, or would change the others."""

import os
import sys
from typing import Any

from ..context import Context
from ..patching import Function, is_imported
from ..protocol.sharing import SerialReason

SEARCHES = ("max_autotune", "max_autotune_gemm", "max_autotune_pointwise", "coordinate_descent_tuning")


def install(context: Context) -> None:
    if not context.settings.shares:
        return

    def alone(reason: SerialReason) -> Function:
        def call(original: Function, *args: Any, **kwargs: Any) -> Any:
            context.gate.run_alone(reason)
            return original(*args, **kwargs)

        return call

    for framework in ("jax", "tensorflow"):  # they take most of the GPU as they start
        context.after_import(framework, lambda _: context.gate.run_alone(SerialReason.FRAMEWORK))
    context.patch("torch.cuda", "mem_get_info", alone(SerialReason.MEMORY))  # it may size its batches by the answer
    context.patch("triton.runtime.autotuner", "Autotuner._bench", alone(SerialReason.AUTOTUNING))
    context.after_import("torch", lambda _: _watch_inductor(context))
    context.before_exit.append(lambda: _check_memory(context))
    _keep_ranks_apart(context)


def _watch_inductor(context: Context) -> None:
    from .. import torch_compat

    def lower(original: Function, *args: Any, **kwargs: Any) -> Any:
        if any(getattr(sys.modules[torch_compat.INDUCTOR_CONFIG], name, False) for name in SEARCHES):
            context.gate.run_alone(SerialReason.AUTOTUNING)
        return original(*args, **kwargs)

    context.patch(*torch_compat.LOWER_GRAPH, lower)


def _check_memory(context: Context) -> None:
    """Ask to run alone if an allocation has failed, since cuDNN then silently takes other kernels."""
    if is_imported("torch"):
        from .. import torch_compat

        cuda = sys.modules["torch"].cuda
        stats = map(cuda.memory_stats, range(cuda.device_count())) if torch_compat.cuda_started() else ()
        if any(one.get("num_ooms") or one.get("num_alloc_retries") for one in stats):
            context.gate.run_alone(SerialReason.MEMORY)


def _keep_ranks_apart(context: Context) -> None:
    """Give torchrun and accelerate the run's own port. Ranks that meet at any other might join another run's."""
    own = context.settings.port
    expected = os.environ.get("MASTER_PORT") if "TORCHELASTIC_RUN_ID" in os.environ else own

    def launch_agent(original: Function, config: Any, *args: Any, **kwargs: Any) -> Any:
        host, _, port = config.rdzv_endpoint.partition(":")
        if config.max_nodes > 1 or ":" in port:
            context.gate.run_alone(SerialReason.PORT)
        elif port != "0":  # which asks for a free one
            config.rdzv_endpoint = f"{host or 'localhost'}:{own}"
        return original(config, *args, **kwargs)

    def rendezvous(original: Function, url: str, *args: Any, **kwargs: Any) -> Any:
        if not url.startswith("env://") or os.environ.get("MASTER_PORT") != expected:
            context.gate.run_alone(SerialReason.PORT)
        return original(url, *args, **kwargs)

    context.patch("torch.distributed.launcher.api", "launch_agent", launch_agent)
    context.patch("torch.distributed.distributed_c10d", "rendezvous", rendezvous)
