"""Trace the kernels that the dispatcher never sees: Triton's, and those that torch.compile generates.

Any argument may be written to, so for a replay all their memory is saved, compared and put back.
"""

import re
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import has_memory
from ..no_tracing import without_tracing
from ..patching import Function
from ..user_code import PROBE
from .failures import Failures
from .op_facts import flatten_tensors
from .op_origins import COMPILED, Origin, Origins
from .op_replay import OpReplay, Trial
from .stream_races import StreamChecker

GENERATED_NAME = re.compile(r"(triton_[a-z]{3}|cpp)_fused")  # followed by every op in the kernel


def watch_kernels(
    context: Context, origins: Origins, failures: Failures, replay: OpReplay | None, checker: StreamChecker | None
) -> None:
    """Route the launches of Triton kernels, and of Inductor's GPU and CPU kernels, through `checker` and `replay`."""

    def launch(kernel: str, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        runs = 1
        try:
            origins.mark()
            origin, inputs = origins.here(), flatten_tensors((*args, *kwargs.values()))
            name = _short_name(kernel, origin)
            if checker:
                checker.before_kernel(name, origin, inputs)
            if replay and (runs := replay.runs_for(name, kernel, origin, inputs)) > 1:
                memory = _memory_of(inputs)
        except Exception as error:
            failures.add(kernel, error)
            runs = 1
        if replay is None or runs == 1:
            return original(*args, **kwargs)
        trial = Trial(name, origin)
        return replay.repeat(trial, runs, lambda: original(*args, **kwargs), memory, memory, lambda _: memory, [])

    def triton_kernel(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or kernel.fn.__code__.co_filename.startswith(PROBE):
            return original(kernel, *args, **kwargs)
        return without_tracing(launch, kernel.fn.__name__, original, (kernel, *args), kwargs)

    def compiled_kernel(original: Function, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        name = tuner.inductor_meta.get("kernel_name") or tuner.fn.__name__
        return without_tracing(launch, name, original, (tuner, *args), kwargs)

    def cpu_kernel(name: str, original: Function) -> Function:
        return lambda *args: without_tracing(launch, name, original, args, {})

    def module_loaded(original: Function, compiler: Any, scope: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        original(compiler, scope, *args, **kwargs)
        scope.update({name: cpu_kernel(name, kernel) for name, kernel in scope.items() if name.startswith("cpp_")})

    context.patch("triton.runtime.jit", "JITFunction.run", triton_kernel)
    context.patch(*torch_compat.LAUNCH_GENERATED_KERNEL, compiled_kernel)
    context.patch(*torch_compat.LOAD_GENERATED_KERNELS, module_loaded)


def _short_name(kernel: str, origin: Origin) -> str:
    """Name a generated kernel after the op in it that is most likely to vary. One written by hand keeps its name."""
    if generated := GENERATED_NAME.match(kernel):
        return ((origin.compiled and origin.compiled.op) or generated[0]) + COMPILED
    return origin.label(kernel)


def _memory_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return a byte tensor over each distinct storage behind `tensors`."""
    storages = {
        tensor.untyped_storage().data_ptr(): tensor.untyped_storage()
        for tensor in tensors
        if tensor.layout is torch.strided and has_memory(tensor)
    }
    return [torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage) for storage in storages.values()]
