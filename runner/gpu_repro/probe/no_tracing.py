"""Keep the probe's own tensor work out of sight of torch.compile and of the script's modes."""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch

T = TypeVar("T")

TRACING_MODES = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)

set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


def without_tracing(function: Callable[..., T], *args: Any) -> T:
    compiler = set_eval_frame(None)
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return function(*args)
    finally:
        set_eval_frame(compiler)


def compiling() -> bool:
    """Not every torch version sets the flag while it traces a backward pass."""
    if torch.compiler.is_compiling():
        return True
    return bool(torch._C._len_torch_dispatch_stack()) and any(map(torch._C._get_dispatch_mode, TRACING_MODES))


def tracing() -> bool:
    """Whether torch is tracing the script, so that its tensors hold no real values."""
    return (
        compiling() or bool(torch._C._get_tracing_state()) or torch._C._functorch.peek_interpreter_stack() is not None
    )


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
    torch._dynamo.eval_frame.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _skip(constant)
