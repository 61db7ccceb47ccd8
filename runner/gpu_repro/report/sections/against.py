"""Whether the numbers and the step time changed against the base commit of `--against`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement
from gpu_repro.model.report import BaseReport, CaseReport, MetricChange, Report
from gpu_repro.report.blocks import Block, Cell, Name, Priority, Table
from gpu_repro.report.case_order import differs_from_base
from gpu_repro.report.formatting import cost_text, joined
from gpu_repro.util.text import plural, sentence, some

NAMED_PACKAGES = 4
OUTCOMES = {
    Agreement.DIVERGED: "with different numbers",
    Agreement.WITHIN_TOLERANCE: "within tolerance",
    Agreement.INCONCLUSIVE: "inconclusive",
    Agreement.BITWISE: "bit-identical",
}


def moved_numbers(cases: Sequence[CaseReport]) -> str:
    """Say for the heading that the change moves the numbers, if it does. A pass alone would read as "no change"."""
    moved = [case.base.agreement for case in cases if case.base and differs_from_base(case)]
    if not moved:
        return ""
    where = f" in {len(moved)} of {len(cases)} cases" if len(cases) > 1 else ""
    tolerated = "" if Agreement.DIVERGED in moved else ", within tolerance"
    return f"This change moves the numbers{where}{tolerated}."


def answer(cases: Sequence[CaseReport]) -> str:
    """Say what changed in these cases, and what was not tested. Empty without `--against`."""
    bases = [case.base for case in cases if case.base]
    if not bases:
        return ""
    if len(cases) == 1:
        outcome, step_time = _outcome(bases[0]), _step_time(bases[0])
    else:
        outcome, step_time = _counted_outcomes(bases, len(cases)), _worst_step_time(bases)
    uncounted = dict.fromkeys(f"These differ, and did not count: {base.uncounted}." for base in bases if base.uncounted)
    untested = dict.fromkeys(sentence(f"Not tested: {base.untested}") for base in bases if base.untested)
    return joined(" ", [outcome, _changed_packages(cases), *uncounted, _beyond_noise(bases), step_time, *untested])


def metric_changes(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield each metric's value at the base and now, and the packages if `answer` had no room for all of them.

    There is nothing to explain if the runs are identical.
    """
    if case.base is None or case.base.agreement == Agreement.BITWISE:
        return
    rows: list[list[Cell]] = [
        [Name(name), f"{change.base:.4g}", f"{change.head:.4g}", f"{change.head - change.base:+.2g}", _noise(change)]
        for name, change in case.base.metrics.items()
    ]
    yield Table(["metric", "base", "now", "change", "vs. seed noise"], rows, priority=Priority.HIGH)
    if len(case.base.packages) > NAMED_PACKAGES:
        rows = [[Name(name), *(Name(one or "-") for one in both)] for name, both in _packages_of(case)]
        yield Table(["package", "base", "now"], rows)


def _packages_of(case: CaseReport) -> list[tuple[str, tuple[str | None, str | None]]]:
    """List the packages that changed: first Python and those that the script imported, which matter most."""
    used = {"python", *(re.sub(r"[-_.]+", "-", name).lower() for name in case.libraries)}
    return sorted(case.base.packages.items() if case.base else (), key=lambda item: item[0] not in used)


def _changed_packages(cases: Sequence[CaseReport]) -> str:
    changes = dict.fromkeys(
        f"{name} {old} to {new}" if old and new else f"{name} {old or new} {'removed' if old else 'added'}"
        for case in cases
        for name, (old, new) in _packages_of(case)
    )
    return f"Changed packages: {some(list(changes), NAMED_PACKAGES)}." if changes else ""


def _name(base: BaseReport) -> str:
    """Name the base by its ref and its commit, or by one of them if the other adds nothing."""
    if not base.commit:
        return f"the base ({base.ref})"
    if base.commit.startswith(base.ref):
        return f"the base ({base.commit[:7]})"
    return f"the base ({base.ref}, {base.commit[:7]})"


def _outcome(base: BaseReport) -> str:
    """Say whether one case differs from its base, and from where."""
    if base.agreement == Agreement.INCONCLUSIVE:
        return sentence(f"Inconclusive against {_name(base)}: {base.inconclusive or 'no reason was given'}")
    if base.agreement == Agreement.BITWISE:
        return f"Bit-identical to {_name(base)}."
    step = "" if base.first_step is None else f" from step {base.first_step}"
    where = f", in {base.first_difference}" if base.first_difference else ""
    tolerated = ", within tolerance" if base.agreement == Agreement.WITHIN_TOLERANCE else ""
    return f"Differs from {_name(base)}{step}{where}{tolerated}."


def _counted_outcomes(bases: Sequence[BaseReport], total: int) -> str:
    """Say how many of `total` cases had each outcome."""
    counts = Counter(base.agreement for base in bases)
    if counts[Agreement.BITWISE] == total:
        return f"All {total} cases are bit-identical to {_name(bases[0])}."
    if counts[Agreement.INCONCLUSIVE] == total and len({base.inconclusive for base in bases}) == 1:
        return _outcome(bases[0])
    parts = [f"{plural(counts[agreement], 'case')} {text}" for agreement, text in OUTCOMES.items() if counts[agreement]]
    if total > len(bases):
        parts.append(f"{total - len(bases)} not compared")
    return f"Against {_name(bases[0])}: {', '.join(parts)}."


def _beyond_noise(bases: Sequence[BaseReport]) -> str:
    names = dict.fromkeys(name for base in bases for name, change in base.metrics.items() if change.significant)
    return f"Beyond seed noise: {some(list(names))}." if names else ""


def _step_time(base: BaseReport) -> str:
    """Say how the step time changed. If the whole comparison is inconclusive, that has been said already."""
    if not base.cost_inconclusive:
        return f"Step time: {base.cost}." if base.cost else ""
    if base.agreement == Agreement.INCONCLUSIVE:
        return ""
    return f"Step time is {cost_text(None, base.cost_inconclusive)}."


def _worst_step_time(bases: Sequence[BaseReport]) -> str:
    costs = [base.cost for base in bases if base.cost and not base.cost_inconclusive]
    return f"Step time, at worst: {max(costs, key=lambda cost: cost.ratio)}." if costs else ""


def _noise(change: MetricChange) -> str:
    if change.noise is None or change.significant is None:
        return "too few seeds to tell"
    return f"{'beyond' if change.significant else 'within'} it (+/- {change.noise:.2g})"
