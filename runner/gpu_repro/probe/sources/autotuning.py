"""Record which kernels Triton chooses by timing them, and take the first one instead for an experiment."""

from typing import Any

from ..context import Context
from ..patching import Function
from ..protocol.events import AutotunerChose, CompilerImported
from ..protocol.settings import Source


def install(context: Context) -> None:
    """Patch Triton's autotuner, and watch for torch.compile, which tunes kernels too."""

    def autotune(original: Function, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = tuner.base_fn.__name__
        if context.is_controlled(Source.AUTOTUNING, kernel):
            tuner.configs = tuner.configs[:1]
        known = len(tuner.cache)
        result = original(tuner, *args, **kwargs)
        if len(tuner.cache) > known:
            context.record.event(AutotunerChose(kernel, str(tuner.best_config), site=context.sites.here()))
        return result

    context.patch("triton.runtime.autotuner", "Autotuner.run", autotune)
    context.after_import("torch", lambda _: _watch_compiler(context))


def _watch_compiler(context: Context) -> None:
    """Record that the script uses torch.compile, once it does."""
    from .. import torch_compat

    context.after_import(torch_compat.INDUCTOR_COMPILER, lambda _: context.record.event(CompilerImported()))
