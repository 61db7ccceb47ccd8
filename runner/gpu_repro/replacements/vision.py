"""Make torchvision call its native ops in strict mode, so that the dispatcher gets to our backward passes.

Its Python code would otherwise refuse some of them, and swap `roi_align` for a version that compiles for a minute.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import _prims_common

from .catalog import VISION_ALERTS

ROI_ALIGN = "torchvision.ops.roi_align"


@contextlib.contextmanager
def alerts_skipped() -> Iterator[None]:
    """Skip the refusals of replaced ops. From 0.29 torchvision raises them through this function of torch's."""
    alert = _prims_common.alert_not_deterministic
    covered = () if torch.backends.mps.is_built() else VISION_ALERTS.values()  # MPS has the same alerts, and no cover

    @functools.wraps(alert)
    def alert_unless_covered(caller: str) -> None:
        if caller not in covered:
            alert(caller)

    _prims_common.alert_not_deterministic = alert_unless_covered
    try:
        yield
    finally:
        _prims_common.alert_not_deterministic = alert


@contextlib.contextmanager
def roi_align_kept_native() -> Iterator[None]:
    """Keep strict `roi_align` on the native op, whether torchvision is imported before, during or never."""
    with contextlib.ExitStack() as undo:

        def keep_native(module: ModuleType) -> None:
            if (compiled := getattr(module, "_roi_align", None)) and module._has_ops():
                vars(module)["_roi_align"] = functools.partial(_native_on_cuda, compiled)
                undo.callback(setattr, module, "_roi_align", compiled)

        if ROI_ALIGN in sys.modules:
            keep_native(sys.modules[ROI_ALIGN])
        else:
            finder = _AfterImport(ROI_ALIGN, keep_native)
            sys.meta_path.insert(0, finder)
            undo.callback(sys.meta_path.remove, finder)
        yield


def _native_on_cuda(compiled: Callable[..., Any], image: torch.Tensor, *args: Any) -> Any:
    return (torch.ops.torchvision.roi_align if image.is_cuda else compiled)(image, *args)


class _AfterImport:
    """An import finder that calls back with one submodule, once that has been executed."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._callback(module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec
