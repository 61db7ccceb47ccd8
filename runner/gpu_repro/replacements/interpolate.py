"""Keep strict `F.interpolate` on the native bilinear and trilinear ops.

In strict mode it calls a decomposition that is tens of times slower. It looks that function up on every call, so
changing it there also reaches scripts that imported `interpolate` by name.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._decomp import decompositions

NATIVE = {4: torch._C._nn.upsample_bilinear2d, 5: torch._C._nn.upsample_trilinear3d}


@contextlib.contextmanager
def kept_native() -> Iterator[None]:
    decomposed = decompositions._upsample_linear_vec

    @functools.wraps(decomposed)
    def resize(image: torch.Tensor, size: Any, align_corners: bool, scales: Any) -> torch.Tensor:
        if torch.compiler.is_compiling() or not image.is_cuda:  # the compiler fuses the decomposition
            return decomposed(image, size, align_corners, scales)
        return NATIVE[image.dim()](image, size, align_corners, scales)

    decompositions._upsample_linear_vec = resize
    try:
        yield
    finally:
        decompositions._upsample_linear_vec = decomposed
