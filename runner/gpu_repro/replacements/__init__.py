"""Deterministic versions of the ops that PyTorch's strict mode refuses, misses or makes very slow.

This package needs only torch and Triton, and imports neither until `install` is called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .installation import Handle

__all__ = ["install"]


def install(*, _on_use: Callable[[str], object] | None = None) -> Handle:
    """Uses the replacements whenever `torch.use_deterministic_algorithms` is on. While it is off, every op is native.

    Call `undo()` on the result, or use it in a `with` block, to remove them. Installs nest: the replacements stay
    until every handle has been undone.
    """
    from .installation import Handle

    return Handle(_on_use)
