"""Collect the text of every finding from the module that finds it."""

from gpu_repro.checks import against, must_agree, ranks
from gpu_repro.checks.cost import check, faster_kernels, timing_notes
from gpu_repro.checks.resume import findings as resume
from gpu_repro.diagnose.rules import all_rules
from gpu_repro.model.codes import Code, Explanation


def explanations() -> dict[str, Explanation]:
    """Return them by code, in the order of the codes."""
    of_checks = (
        value
        for module in (against, must_agree, ranks, resume, check, faster_kernels, timing_notes)
        for value in vars(module).values()
    )
    found = {one.code: one for one in (*all_rules(), *of_checks) if isinstance(one, Explanation)}
    return {str(code): found[code] for code in Code}
