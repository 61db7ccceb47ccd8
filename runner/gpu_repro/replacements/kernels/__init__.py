"""Triton kernels. None uses atomics or tensor cores, and none is tuned by timing, so their bits never vary."""

import inspect
from collections.abc import Callable
from typing import Any

import triton

helper: Callable[[Any], Any] = triton.jit


def kernel(function: Any) -> Any:
    """Compiles for the arguments' types and the upper-case constants only, which `launch.Kernel` relies on."""
    variables = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(function, do_not_specialize=variables)
