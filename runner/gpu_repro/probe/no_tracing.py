"""Hide the probe's own tensor work from torch.compile and from the script's modes, and tell when torch is tracing."""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch

from . import torch_compat

T = TypeVar("T")

TRACING_MODES = (torch_compat.DispatchModeKey.FAKE, torch_compat.DispatchModeKey.PROXY)


def without_tracing(function: Callable[..., T], *args: Any) -> T:
    """Call `function` with Dynamo, `__torch_function__` and `__torch_dispatch__` turned off."""
    compiler = torch_compat.set_eval_frame(None)
    try:
        with torch_compat.DisableTorchFunction(), torch_compat.DisableTorchDispatch():
            return function(*args)
    finally:
        torch_compat.set_eval_frame(compiler)


def compiling() -> bool:
    """Whether torch.compile is tracing.

    Not every torch version sets its flag while it traces a backward pass, so we also look for its dispatch modes.
    """
    if torch.compiler.is_compiling():
        return True
    return bool(torch_compat.dispatch_mode_count()) and any(map(torch_compat.get_dispatch_mode, TRACING_MODES))


def tracing() -> bool:
    """Whether torch is tracing the script, so that its tensors hold no real values."""
    return compiling() or bool(torch_compat.jit_tracing_state()) or torch_compat.current_func_transform() is not None


def hide_from_compiler() -> None:
    """Tell Dynamo to skip every function of the probe.

    After a graph break, it would otherwise compile each of our wrappers as if it were the script's.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for value in list(vars(module).values()):
                members = vars(value).values() if isinstance(value, type) else [value]
                for member in members:
                    if isinstance(member, FunctionType) and member.__code__.co_filename == module.__file__:
                        _skip(member.__code__)


def _skip(code: CodeType) -> None:
    """Skip a function's code and that of the functions defined in it."""
    torch_compat.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _skip(constant)
