"""Fill uninitialised memory with a value chosen by line, to find the line whose memory is read before it is written."""

import sys
from types import ModuleType
from typing import Any

import torch

from ..context import Context
from ..fingerprint.tensors import PLAIN_TYPES
from ..patching import Function, around
from ..protocol.events import MemoryAllocated
from ..protocol.settings import EVERYWHERE, Site, Source
from ..user_code import frames_outside_probe
from .failures import Failures
from .op_facts import FACTS, Handler
from .op_origins import Origins


class MemoryFiller:
    """An op handler that fills what `torch.empty` and its kin return. It patches NumPy's `empty` too."""

    def __init__(self, context: Context, origins: Origins, failures: Failures, run: Handler) -> None:
        self._failures = failures
        self._context = context
        self._fills = context.settings.intervention.fills
        self._origins = origins
        self._run = run
        context.after_import("numpy", self._watch_numpy)

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = self._run(op, args, kwargs)
        if FACTS[op].allocates:
            try:
                self._fill(result)
            except Exception as error:
                self._failures.add(FACTS[op].name, error)
        return result

    def _fill(self, tensor: torch.Tensor) -> None:
        if type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and tensor.numel():
            value = self._value_at(self._origins.here().site, "torch")
            if value is not None and not tensor.is_meta:
                tensor.fill_(value)

    def _value_at(self, site: Site | None, library: str) -> int | None:
        """Record an allocation, and return the value to fill it with, if there is one."""
        self._context.record.event(MemoryAllocated(library, site=site))
        return self._fills.get(Source.MEMORY.at(site), self._fills.get(EVERYWHERE))

    def _watch_numpy(self, numpy: ModuleType) -> None:
        """Fill the numeric arrays that the user's own code gets from `empty` and `empty_like`."""

        def empty(original: Function, *args: Any, **kwargs: Any) -> Any:
            array = original(*args, **kwargs)
            sites = self._context.sites
            if sites[next(frames_outside_probe()).f_code.co_filename] is not None and array.dtype.kind in "biufc":
                value = self._value_at(sites.innermost(sys._getframe()), "numpy")
                if value is not None:
                    array.fill(value)
            return array

        around(numpy, "empty", empty)
        around(numpy, "empty_like", empty)
