"""The overview of a check of several specs: a row for each, and those that were skipped."""

from collections import Counter
from collections.abc import Iterator

from gpu_repro.model.enums import Agreement, Verdict
from gpu_repro.model.report import Report, SpecReport
from gpu_repro.report.blocks import Block, Cell, Name, Paragraph, Priority, Table
from gpu_repro.report.case_order import needs_attention
from gpu_repro.report.formatting import spaced
from gpu_repro.report.sections.cost import recipe_mode, short_cost
from gpu_repro.report.sections.recipe import has_recipe_file
from gpu_repro.util.text import some

MAX_LISTED = 20


def labels(report: Report) -> dict[str, str]:
    """Map each spec's path to what the report calls it: its name, or its path if another has that name too."""
    counts = Counter(spec.name for spec in report.specs)
    return {spec.path: spec.name if counts[spec.name] == 1 else spec.path for spec in report.specs}


def worst_first(report: Report) -> list[tuple[SpecReport, Report]]:
    """Rank the checked specs: failures, errors, passes whose numbers moved, and other passes."""
    checked = [(spec, spec.report) for spec in report.specs if spec.report]
    order = (Verdict.FAIL, Verdict.ERROR, Verdict.PASS)
    return sorted(checked, key=lambda pair: (order.index(pair[1].verdict), not is_urgent(pair[1])))


def is_urgent(report: Report) -> bool:
    return report.verdict != Verdict.PASS or any(map(needs_attention, report.cases))


def row_says_all(report: Report) -> bool:
    """Whether a spec passed with no warning, nothing left uncompared, and no doubt about its base."""
    bases = [case.base for case in report.cases if case.base]
    return not (
        is_urgent(report)
        or report.problems
        or any(case.findings or case.problems or case.not_compared for case in report.cases)
        or any(base.agreement != Agreement.BITWISE or base.untested or base.uncounted for base in bases)
    )


def overview(report: Report) -> Iterator[Block]:
    label = labels(report)
    rows: list[list[Cell]] = [
        [str(number), Name(label[spec.path]), part.verdict, part.summary, _cost(part), _against_base(part)]
        for number, (spec, part) in enumerate(worst_first(report), 1)
    ]
    yield Table(["", "spec", "verdict", "result", "cost", "against base"], rows, priority=Priority.VERDICT)
    if skipped := [f"`{label[spec.path]}`" for spec in report.specs if spec.skipped]:
        whose = "their" if len(skipped) > 1 else "its"
        sentence = f"Skipped, as nothing in {whose} `paths` changed: {some(skipped, MAX_LISTED)}."
        yield Paragraph([sentence], priority=Priority.VERDICT)


def pointer(spec: SpecReport) -> Block:
    sentences = [f"The whole report of `{spec.path}` is in `{spec.folder}`, in the results."]
    if spec.report and has_recipe_file(spec.report):
        sentences.append("So is its `recipe.json`, for `gpu-repro exec --recipe`.")
    return Paragraph(sentences)


def _cost(report: Report) -> str:
    """Give what determinism costs in the case where it costs most."""
    modes = [mode for case in report.cases if (mode := recipe_mode(case))]
    worst = max(modes, key=lambda mode: mode.cost.ratio if mode.cost else 0, default=None)
    return short_cost(worst) if worst else ""


def _against_base(report: Report) -> str:
    agreements = {case.base.agreement for case in report.cases if case.base}
    return ", ".join(map(spaced, sorted(agreements, key=lambda agreement: agreement.rank)))
