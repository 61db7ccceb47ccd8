"""Triton kernels. None adds floats atomically, uses tensor cores or is tuned by timing, so their bits never vary."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import triton

Decorator = Callable[[Any], Any]


def _jit(function: Any, **options: bool) -> Any:
    """Compiles for the arguments' types and the upper-case constants only, which `launch.Kernel` relies on."""
    variables = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(function, do_not_specialize=variables, **options)


helper: Decorator = triton.jit
kernel: Decorator = _jit
checked_kernel: Decorator = functools.partial(_jit, debug=True)  # keeps its `tl.device_assert`
