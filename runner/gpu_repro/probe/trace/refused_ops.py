"""Run what strict mode refuses natively, and note it, so that one run lists every such op."""

from typing import Any

import torch

from ..protocol.events import OpRefused
from ..protocol.settings import REFUSAL
from ..record_writer import Record
from .origins import Origins


class Refusals:
    def __init__(self, record: Record, origins: Origins) -> None:
        self._record = record
        self._origins = origins
        self._seen: set[object] = set()

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except RuntimeError as error:
            if REFUSAL not in str(error):
                raise
            kernel = str(error).split(REFUSAL)[0].strip()
        origin = self._origins.here()
        if (op, origin.site) not in self._seen:
            self._seen.add((op, origin.site))
            module = self._origins.module_name(origin)
            self._record.event(OpRefused(op._schema.name, kernel, module, origin.backward, site=origin.site))
        # Off for this op alone: `warn_only` for the whole run would loosen attention as well.
        set_strict = torch._C._set_deterministic_algorithms.__wrapped__
        set_strict(False)
        try:
            return op(*args, **kwargs)
        finally:
            set_strict(True)
