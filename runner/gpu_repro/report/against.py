"""The answer to "did this change the numbers?", in words."""

from collections import Counter
from collections.abc import Sequence

from gpu_repro.model.enums import Agreement
from gpu_repro.model.report import BaseReport, CaseReport, MetricChange
from gpu_repro.report import wording
from gpu_repro.report.tables import Cell, Name, Table, table
from gpu_repro.util.text import plural, sentence, some

OUTCOMES = {
    Agreement.DIVERGED: "with different numbers",
    Agreement.WITHIN_TOLERANCE: "within tolerance",
    Agreement.INCONCLUSIVE: Agreement.INCONCLUSIVE,
    Agreement.BITWISE: "bit-identical",
}


def _name(base: BaseReport) -> str:
    if not base.commit:
        return f"the base ({base.ref})"
    return f"the base ({base.commit[:7] if base.commit.startswith(base.ref) else f'{base.ref}, {base.commit[:7]}'})"


def answer(cases: Sequence[CaseReport]) -> str:
    """Empty without --against. What was not tested is part of the answer."""
    bases = [case.base for case in cases if case.base]
    if not bases:
        return ""
    untested = (sentence(f"Not tested: {text}") for text in dict.fromkeys(b.untested for b in bases) if text)
    doubts = (f"These differ, and did not count: {text}." for text in dict.fromkeys(b.uncounted for b in bases) if text)
    said = [_one(bases[0]), _speed(bases[0])] if len(cases) == 1 else [_many(bases, len(cases)), _slower(bases)]
    return " ".join(filter(None, [said[0], *doubts, _beyond_noise(bases), said[1], *untested]))


def _one(base: BaseReport) -> str:
    if base.agreement == Agreement.INCONCLUSIVE:
        return sentence(f"Inconclusive against {_name(base)}: {base.inconclusive or 'no reason was given'}")
    if base.agreement == Agreement.BITWISE:
        return f"Bit-identical to {_name(base)}."
    step = "" if base.first_step is None else f" from step {base.first_step}"
    where = f", in {base.first_difference}" if base.first_difference else ""
    return f"Differs from {_name(base)}{step}{where}{', within tolerance' * (base.agreement != Agreement.DIVERGED)}."


def _many(bases: Sequence[BaseReport], total: int) -> str:
    counts = Counter(base.agreement for base in bases)
    if counts[Agreement.BITWISE] == total:
        return f"All {total} cases are bit-identical to {_name(bases[0])}."
    if counts[Agreement.INCONCLUSIVE] == total and len({base.inconclusive for base in bases}) == 1:
        return _one(bases[0])
    parts = [f"{plural(counts[level], 'case')} {text}" for level, text in OUTCOMES.items() if counts[level]]
    parts += [f"{total - len(bases)} not compared"] * (total > len(bases))
    return f"Against {_name(bases[0])}: {', '.join(parts)}."


def _beyond_noise(bases: Sequence[BaseReport]) -> str:
    names = dict.fromkeys(name for base in bases for name, change in base.metrics.items() if change.significant)
    return f"Beyond seed noise: {some(list(names))}." if names else ""


def _speed(base: BaseReport) -> str:
    if base.cost_inconclusive and base.agreement != Agreement.INCONCLUSIVE:
        return f"Step time is {wording.cost_text(None, base.cost_inconclusive)}."
    return f"Step time: {wording.cost_text(base.cost)}." if base.cost and not base.cost_inconclusive else ""


def _slower(bases: Sequence[BaseReport]) -> str:
    if not (costs := [base.cost for base in bases if base.cost and not base.cost_inconclusive]):
        return ""
    worst = max(costs, key=lambda cost: cost.ratio)
    return f"Step time, at worst: {wording.cost_text(worst)}."


def metrics(case: CaseReport) -> Table | None:
    if case.base is None or case.base.agreement == Agreement.BITWISE:
        return None
    rows: list[list[Cell]] = [
        [Name(name), f"{change.base:.4g}", f"{change.head:.4g}", f"{change.head - change.base:+.2g}", _noise(change)]
        for name, change in case.base.metrics.items()
    ]
    return table(["metric", "base", "now", "change", "beside seed noise"], rows)


def _noise(change: MetricChange) -> str:
    if change.noise is None or change.significant is None:
        return "too few seeds to tell"
    return f"{'beyond' if change.significant else 'within'} it (+/- {change.noise:.2g})"
