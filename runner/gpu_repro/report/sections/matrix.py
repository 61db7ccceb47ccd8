"""The overview of a matrix: the verdict and the results of each case, and what many cases have in common."""

from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Severity, Verdict
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report.blocks import Block, CaseLinks, Cell, Details, Name, Paragraph, Priority, Table
from gpu_repro.report.case_order import FEW_CASES, NumberedCase, case_list, needs_attention, numbered, worst_first
from gpu_repro.report.formatting import metric_columns, spaced
from gpu_repro.report.sections.cost import recipe_mode, short_cost
from gpu_repro.report.sections.modes import replaced_ops_sentence
from gpu_repro.util.text import plural, some

MAX_COMMON_PROBLEMS = 3


def verdicts(report: Report) -> Iterator[Block]:
    """Yield the table of cases. Of many, it shows a few that need attention and folds the rest away."""
    if len(report.cases) <= FEW_CASES:
        yield _table(numbered(report))
        return
    ranked = worst_first(report)
    count = min(sum(needs_attention(case) for case in report.cases), FEW_CASES)
    shown, rest = ranked[:count], ranked[count:]
    not_passed = sum(case.verdict != Verdict.PASS for _, case in rest)
    outcome = f"{not_passed} did not pass" if not_passed else "all pass"
    title = f"{plural(len(rest), 'more case')}: {outcome}" if shown else f"All {len(rest)} cases"
    yield CaseLinks([(number, case.verdict, case.name) for number, case in numbered(report)])
    yield _table(shown)
    yield Details(title, [_table(rest)], priority=Priority.VERDICT)


def final_values(report: Report) -> Iterator[Block]:
    """Yield each case's last loss and metrics, since cases that all pass may still give different results."""
    values = {number: found for number, case in numbered(report) if (found := _final_values(report, case))}
    names = list(dict.fromkeys(name for found in values.values() for name in found))
    columns = metric_columns(names)
    rows: list[list[Cell]] = [
        [str(number), Name(case.name), *(values[number].get(name, "") for name in columns)]
        for number, case in numbered(report)
        if number in values
    ]
    title = "final values" + (f", mean of {len(report.seeds)} seeds" if len(report.seeds) > 1 else "")
    rest = f"report.json also has {some(names[len(columns) :])}." if names != columns else ""
    means = "~ is the mean of runs that differ." if any("~" in str(cell) for row in rows for cell in row[2:]) else ""
    blocks: list[Block] = [
        Table(["", title, *map(Name, columns)], rows, label_columns=2, priority=Priority.HIGH),
        Paragraph([means, rest], priority=Priority.HIGH),
    ]
    yield from blocks if len(rows) <= FEW_CASES else [Details("Final values", blocks, priority=Priority.NORMAL)]


def common_problems(report: Report) -> Iterator[Block]:
    """Yield the most common reasons why cases gave no answer. The logs are with the cases."""
    groups: dict[tuple[Severity, str], list[int]] = {}
    for number, case in numbered(report):
        if case.problems:
            first = case.problems[0]
            groups.setdefault((first.severity, first.message.partition("\n")[0]), []).append(number)
    ranked = sorted(groups, key=lambda key: (key[0].rank, -len(groups[key])))
    sentences = [
        f"{severity.capitalize()} in {case_list(groups[severity, message])}: {message}"
        for severity, message in ranked[:MAX_COMMON_PROBLEMS]
    ]
    yield Paragraph(sentences, priority=Priority.HIGH)


def replaced_ops(report: Report) -> Iterator[Block]:
    yield Paragraph([replaced_ops_sentence(report.cases)], priority=Priority.HIGH)


def _final_values(report: Report, case: CaseReport) -> dict[str, str]:
    """Write the last value of each metric in the required mode. That of runs that differ is their mean, with a ~."""
    mode = case.modes.get(report.require or "")
    return {
        name: "not finite" if metric.seed_mean is None else f"{'~' if metric.max_delta else ''}{metric.seed_mean:.6g}"
        for name, metric in (mode.metrics.items() if mode else ())
    }


def _table(cases: Sequence[NumberedCase]) -> Table:
    """Make a row for each case, with its agreement in each mode."""
    modes = list(dict.fromkeys(mode for _, case in cases for mode in case.modes))
    rows: list[list[Cell]] = []
    for number, case in cases:
        agreements = [case.modes[mode].agreement if mode in case.modes else "" for mode in modes]
        against_base = case.base.agreement if case.base else ""
        rows.append([str(number), Name(case.name), case.verdict, *agreements, _recipe_cost(case), against_base])
    return Table(["", "case", "verdict", *map(spaced, modes), "cost", "against base"], rows, priority=Priority.VERDICT)


def _recipe_cost(case: CaseReport) -> str:
    mode = recipe_mode(case)
    cost = short_cost(mode) if mode else ""
    return f"{cost}, {spaced(case.recipe.mode)}" if cost and case.recipe else cost
