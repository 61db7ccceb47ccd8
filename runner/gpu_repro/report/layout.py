"""The order of the report, for every format: the answer, its causes and fixes, then statistics and detail.

To add a section, write a function under `sections/` that yields blocks, and name it in one of the two tuples here.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report.blocks import Block, Case, Details, Footer, Headline, Name, Paragraph, Priority, without_empty
from gpu_repro.report.build import other_faults, output_differs
from gpu_repro.report.case_order import FEW_CASES, needs_attention, numbered, worst_first
from gpu_repro.report.formatting import joined
from gpu_repro.report.pull_request import NO_PULL_REQUEST, PullRequest
from gpu_repro.report.sections import (
    against,
    cost,
    each_test,
    findings,
    losses,
    matrix,
    modes,
    not_compared,
    patch,
    precision,
    recipe,
    runs,
    same_result,
    scope,
    seeds,
    specs,
    speed,
)

CASE_SECTIONS: tuple[Callable[[Report, CaseReport], Iterable[Block]], ...] = (
    modes.agreement,
    each_test.of_case,
    same_result.of_case,
    modes.all_metrics,
    against.metric_changes,
    findings.of_case,
    patch.of_case,
    recipe.of_case,
    not_compared.of_case,
    seeds.summary,
    seeds.details,
    losses.gap_chart,
    losses.loss_chart,
    cost.chart,
    seeds.chart,
    speed.telemetry_charts,
    cost.switches,
    cost.op_times,
    speed.details,
    runs.details,
)
# About several cases together. These come before the cases themselves.
MATRIX_SECTIONS: tuple[Callable[[Report], Iterable[Block]], ...] = (
    matrix.verdicts,
    matrix.final_values,
    matrix.common_problems,
    matrix.replaced_ops,
    findings.of_matrix,
    patch.of_report,
    recipe.of_report,
    not_compared.of_matrix,
    precision.gains,
    cost.chart_of_matrix,
)
MAX_OPEN_CASES = 3


def layout(report: Report, pull: PullRequest = NO_PULL_REQUEST) -> list[Block]:
    """Lay out the whole report."""
    cases = [case for part in report.parts for case in part.cases]
    headline = _headline(report.verdict, report.summary, cases, scope.of_report(report))
    if report.specs:  # each spec says for itself how it compares with the base
        headline = replace(headline, against_base="", has_caveat=headline.has_caveat or not report.parts)
    return without_empty([headline, *_body(report, pull), _footer(report, pull.pushed)])


def _body(report: Report, pull: PullRequest) -> list[Block]:
    blocks = list(findings.problems(report.problems))
    if report.specs:
        return [*blocks, *specs.overview(report), *_folded_specs(report, pull)]
    if len(report.cases) == 1:
        blocks += _case_blocks(report, report.cases[0])
    else:
        blocks += [*matrix_blocks(report), *_folded_cases(report)]
    return list(map(pull.without_suggested, blocks))


def _folded_specs(report: Report, pull: PullRequest) -> Iterator[Block]:
    """Yield the causes and fixes of each spec, folded. Statistics and charts stay in the spec's own report."""
    label = specs.labels(report)
    for number, (spec, part) in enumerate(specs.worst_first(report), 1):
        if specs.row_says_all(part):
            continue
        blocks = [one for one in _body(part, pull) if one.priority <= Priority.HIGH or _is_open_case(one)]
        yield Case(
            number,
            label[spec.path],
            _headline(part.verdict, part.summary, part.cases, scope.of_report(part)),
            [*blocks, specs.pointer(spec)],
            is_open=specs.is_urgent(part) and number <= MAX_OPEN_CASES,
            priority=Priority.HIGH if specs.is_urgent(part) else Priority.NORMAL,
            noun="Spec",
        )


def _is_open_case(block: Block) -> bool:
    return isinstance(block, Case) and block.is_open


def matrix_blocks(report: Report) -> list[Block]:
    """Lay out what is said about several cases together."""
    if len(report.cases) < 2:
        return []
    return without_empty(block for section in MATRIX_SECTIONS for block in section(report))


def standalone_cases(report: Report) -> list[Case]:
    """Lay out each case with all of its findings, for a format that shows cases apart from each other.

    Under pytest, each test follows as a case of its own. If the check went wrong outside its cases, one more case says
    so. Otherwise a check that ended early would read as a pass of the cases that it finished.
    """
    cases = [
        block
        for number, case in numbered(report)
        for block in (_standalone_case(report, number, case), *_tests_of(number, case))
    ]
    is_broken = bool(report.problems) or not cases
    only_passes = all(case.verdict == Verdict.PASS for case in report.cases)
    if is_broken or (only_passes and report.verdict != Verdict.PASS):
        headline = Headline(Verdict.ERROR if is_broken else report.verdict, report.summary)
        cases.append(Case(0, "the whole check", headline, without_empty(findings.problems(report.problems))))
    return cases


def _headline(verdict: Verdict, summary: str, cases: Sequence[CaseReport], extent: Sequence[str]) -> Headline:
    moved = against.moved_numbers(cases)
    is_doubted = any(output_differs(case.findings) or other_faults(case.findings) for case in cases)
    has_caveat = verdict == Verdict.PASS and (bool(moved) or is_doubted)
    return Headline(verdict, joined(" ", [summary, moved]), against.answer(cases), extent, has_caveat)


def _case_blocks(report: Report, case: CaseReport) -> list[Block]:
    return without_empty(block for section in CASE_SECTIONS for block in section(report, case))


def _case(report: Report, number: int, case: CaseReport) -> Case:
    headline = _headline(case.verdict, case.summary, [case], scope.of_case(report, case))
    return Case(number, case.name, headline, _case_blocks(report, case), sum(run.seconds for run in case.runs))


def _standalone_case(report: Report, number: int, case: CaseReport) -> Case:
    block = _case(report, number, case)
    if len(report.cases) > 1 and case.patch and case.patch.diff:
        return replace(block, blocks=[*block.blocks, Paragraph(["Its fix is in the output for the whole matrix."])])
    return block


def _tests_of(number: int, case: CaseReport) -> Iterator[Case]:
    for test in case.tests:
        name = f"{case.name}: {test.name}" if case.values else test.name
        blocks = without_empty(findings.of_test(case, test.name))
        yield Case(number, name, Headline(test.verdict, each_test.summary(test)), blocks)


def _folded_cases(report: Report) -> Iterator[Block]:
    """Yield the cases of a matrix, worst first. If many need no attention, they share one more fold."""
    shown_above = set(findings.grouped(report))
    others = []
    for place, (number, case) in enumerate(worst_first(report)):
        block = _case(report, number, case)
        own_blocks = _case_blocks(report, replace(case, findings=(), not_compared=()))  # the matrix shows those
        # Of many cases, one with nothing to add is only a row of the table on a terminal.
        adds_something = case.problems or case.switches or case.op_times or recipe.own_recipe(report, case)
        is_notable = needs_attention(case) or adds_something or len(report.cases) <= FEW_CASES
        # Findings are shown above. A problem's log, or how a pass differs from its base, is only in here.
        holds_the_cause = needs_attention(case) and (bool(case.problems) or case.verdict == Verdict.PASS)
        block = replace(
            block,
            blocks=[*findings.remaining(case, shown_above), *own_blocks],
            is_open=holds_the_cause and place < MAX_OPEN_CASES,
            priority=Priority.NORMAL if is_notable else Priority.LOW,
        )
        if needs_attention(case) and place < FEW_CASES:
            yield block
        else:
            others.append(block)
    if len(others) > MAX_OPEN_CASES:
        yield Details("Case details", others, priority=Priority.NORMAL)
    else:
        yield from others


def _footer(report: Report, pushed: str | None) -> Footer:
    checked: list[str | Name] = [Name(report.name, ".")]
    if pushed and report.commit and pushed != report.commit:
        commits: list[str | Name] = [Name(pushed[:12], ","), "checked out as", Name(report.commit[:12], ".")]
        checked = [Name(report.name), "at", *commits]
    elif commit := report.commit or pushed:
        checked = [Name(report.name), "at", Name(commit[:12], ".")]
    return Footer(["gpu-repro", Name(report.tool_version), "checked", *checked, "To repeat it:", Name(report.command)])
