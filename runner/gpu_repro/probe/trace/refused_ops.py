"""Record the ops that strict mode refuses and run them natively, so that one run lists them all."""

from typing import Any

from .. import torch_compat
from ..protocol.events import OpRefused
from ..protocol.settings import REFUSAL
from ..record_writer import RecordWriter
from .failures import Failures
from .op_facts import FACTS, run_op
from .op_origins import Origins


class RefusedOpRunner:
    """An op handler that catches a refusal, records it, and runs the op again with strict mode off."""

    def __init__(self, record: RecordWriter, origins: Origins, failures: Failures) -> None:
        self._failures = failures
        self._record = record
        self._origins = origins
        self._seen: set[object] = set()

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        try:
            return run_op(op, args, kwargs)
        except RuntimeError as error:
            if REFUSAL not in str(error):
                raise
            kernel = str(error).split(REFUSAL)[0].strip()
        try:
            self._report(FACTS[op].name, kernel)
        except Exception as error:
            self._failures.add(FACTS[op].name, error)
        # Off for this op alone: `warn_only` for the whole run would loosen attention as well.
        torch_compat.set_strict(False)
        try:
            return run_op(op, args, kwargs)
        finally:
            torch_compat.set_strict(True)

    def _report(self, op: str, kernel: str) -> None:
        origin = self._origins.here()
        if (key := (op, origin.site, origin.frame)) not in self._seen:
            self._seen.add(key)
            module = self._origins.module_name(origin)
            self._record.event(OpRefused(op, kernel, module, origin.backward, site=origin.site, frame=origin.frame))
