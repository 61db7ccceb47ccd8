"""Match findings against the spec's `allow`."""

from collections.abc import Sequence

from gpu_repro.model.finding import Finding
from gpu_repro.spec.model import Allowance


def allowance_for(finding: Finding, allow: Sequence[Allowance]) -> Allowance | None:
    """Return the entry that allows this finding, if there is one."""
    for entry in allow:
        if entry.finding == finding.code and (entry.op is None or _bare(entry.op) == _bare(finding.op or "")):
            return entry
    return None


def _bare(op: str) -> str:
    """An op's name without its namespace and underscores, so that `put` allows `aten::put_`."""
    return op.rpartition("::")[2].strip("_")
