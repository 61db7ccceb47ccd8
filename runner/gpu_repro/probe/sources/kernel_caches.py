"""Tell a library's cache of compiled code from a cache of data, wherever it lies and whichever library keeps it.

Runs are meant to share compiled kernels, as they share the libraries themselves.
"""

import functools
import itertools
import os
import re
from posix import listdir  # never patched

from ..user_code import Sites, frames_outside_probe

# A word in the name of a library's module or function, as in `numba.core.dispatcher.compile` or `flashinfer.jit.core`.
COMPILING = re.compile(r"(?<![a-z])(jit|compil[a-z]+|autotun[a-z]+|codecache|codegen|kernel_?cache)(?![a-z])")
COMPILED_SUFFIXES = (".so", ".o", ".cubin", ".fatbin", ".ptx", ".hsaco")


def is_compiling(sites: Sites) -> bool:
    """Whether the library code that the user's innermost line has called is a compiler, going by its names."""
    frames = itertools.takewhile(lambda frame: sites[frame.f_code.co_filename] is None, frames_outside_probe())
    names = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames)
    return any(COMPILING.search(name.lower()) for name in names)


def belongs_to_compiled_code(path: str) -> bool:
    """Whether a file is compiled code or is named after some in its folder, as `kernel.json` is after `kernel.ptx`."""
    folder, name = os.path.split(path)
    return name.partition(".")[0] in _compiled_in(folder)


@functools.cache
def _compiled_in(folder: str) -> set[str]:
    return {name.partition(".")[0] for name in listdir(folder) if name.endswith(COMPILED_SUFFIXES)}
