"""Keep the probe's own tensor work out of sight of torch.compile and of the script's modes."""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch

from . import torch_compat

T = TypeVar("T")

TRACING_MODES = (torch_compat.DispatchModeKey.FAKE, torch_compat.DispatchModeKey.PROXY)


def without_tracing(function: Callable[..., T], *args: Any) -> T:
    compiler = torch_compat.set_eval_frame(None)
    try:
        with torch_compat.DisableTorchFunction(), torch_compat.DisableTorchDispatch():
            return function(*args)
    finally:
        torch_compat.set_eval_frame(compiler)


def compiling() -> bool:
    """Not every torch version sets the flag while it traces a backward pass."""
    if torch.compiler.is_compiling():
        return True
    return bool(torch_compat.dispatch_mode_count()) and any(map(torch_compat.get_dispatch_mode, TRACING_MODES))


def tracing() -> bool:
    """Whether torch is tracing the script, so that its tensors hold no real values."""
    return compiling() or bool(torch_compat.jit_tracing_state()) or torch_compat.current_func_transform() is not None


def hide_from_compiler() -> None:
    """After a graph break, Dynamo would compile each of our wrappers as if it were the script's."""
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for value in list(vars(module).values()):
                members = vars(value).values() if isinstance(value, type) else [value]
                for member in members:
                    if isinstance(member, FunctionType) and member.__code__.co_filename == module.__file__:
                        _skip(member.__code__)


def _skip(code: CodeType) -> None:
    torch_compat.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _skip(constant)
