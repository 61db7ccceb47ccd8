"""Replay the kernels that the dispatcher never sees: Triton's, and those that torch.compile generates.

Any argument may be written to, so all their memory is saved, compared and put back.
"""

from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import has_memory
from ..no_tracing import without_tracing
from ..patching import Function
from ..user_code import PROBE
from .op_facts import flatten_tensors
from .op_replay import OpReplay


def watch_kernels(context: Context, replay: OpReplay) -> None:
    """Route the launches of Triton kernels, and of Inductor's GPU and CPU kernels, through `replay`."""

    def launch(name: str, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        replay.origins.mark()
        origin, inputs = replay.origins.here(), flatten_tensors((*args, *kwargs.values()))
        if not replay.is_due(name, origin, inputs):
            return original(*args, **kwargs)
        memory = _memory_of(inputs)
        return replay.run_twice(name, origin, lambda: original(*args, **kwargs), memory, lambda _: memory, [])

    def triton_kernel(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or kernel.fn.__code__.co_filename.startswith(PROBE):
            return original(kernel, *args, **kwargs)
        return without_tracing(launch, kernel.fn.__name__, original, (kernel, *args), kwargs)

    def compiled_kernel(original: Function, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        name = tuner.inductor_meta.get("kernel_name") or tuner.fn.__name__
        return without_tracing(launch, name, original, (tuner, *args), kwargs)

    def cpu_kernel(name: str, original: Function) -> Function:
        return lambda *args: without_tracing(launch, name, original, args, {})

    def module_loaded(original: Function, compiler: Any, scope: dict[str, Any]) -> None:
        original(compiler, scope)
        scope.update({name: cpu_kernel(name, kernel) for name, kernel in scope.items() if name.startswith("cpp_")})

    context.patch("triton.runtime.jit", "JITFunction.run", triton_kernel)
    context.patch(*torch_compat.LAUNCH_GENERATED_KERNEL, compiled_kernel)
    context.patch(*torch_compat.LOAD_GENERATED_KERNELS, module_loaded)


def _memory_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return a byte tensor over each distinct storage behind `tensors`."""
    storages = {
        tensor.untyped_storage().data_ptr(): tensor.untyped_storage()
        for tensor in tensors
        if tensor.layout is torch.strided and has_memory(tensor)
    }
    return [torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage) for storage in storages.values()]
