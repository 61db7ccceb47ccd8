"""Keep strict `F.interpolate` on the native bilinear, trilinear and bicubic ops.

In strict mode it calls a decomposition that is tens of times slower, for bicubic from torch 2.15 on. It looks that
function up on every call, so changing it there also reaches scripts that imported `interpolate` by name.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decompositions

Resize = Callable[..., torch.Tensor]

NATIVE = {  # for each decomposition, by the number of dimensions
    "_upsample_linear_vec": {4: torch._C._nn.upsample_bilinear2d, 5: torch._C._nn.upsample_trilinear3d},
    "upsample_bicubic2d_vec": {4: torch._C._nn.upsample_bicubic2d},
}


@contextlib.contextmanager
def kept_native() -> Iterator[None]:
    originals = {name: getattr(decompositions, name) for name in NATIVE}
    for name, decomposed in originals.items():
        setattr(decompositions, name, _native_on_cuda(decomposed, NATIVE[name]))
    try:
        yield
    finally:
        for name, decomposed in originals.items():
            setattr(decompositions, name, decomposed)


def _native_on_cuda(decomposed: Resize, native: dict[int, Resize]) -> Resize:
    @functools.wraps(decomposed)
    def resize(image: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if torch.compiler.is_compiling() or not image.is_cuda:  # the compiler fuses the decomposition
            return decomposed(image, *args, **kwargs)
        return native[image.dim()](image, *args, **kwargs)

    return resize
