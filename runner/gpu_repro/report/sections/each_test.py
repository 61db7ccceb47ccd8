"""The tests of a pytest suite, each of which was compared by itself."""

from collections.abc import Iterator

from gpu_repro.model.enums import Agreement, Verdict
from gpu_repro.model.report import CaseReport, ComparedTest, Report
from gpu_repro.report.blocks import Block, Cell, Name, Paragraph, Priority, Table
from gpu_repro.report.formatting import spaced
from gpu_repro.util.text import plural

MAX_LISTED = 30


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    """List the tests whose runs differ, and only count the others."""
    differing = [test for test in case.tests if set(test.agreement.values()) != {Agreement.BITWISE}]
    differing.sort(key=lambda test: test.verdict == Verdict.PASS)
    if differing:
        header: list[Cell] = ["test", "steps", *map(spaced, differing[0].agreement)]
        rows: list[list[Cell]] = [[Name(test.name), str(test.steps), *test.agreement.values()] for test in differing]
        yield Table(header, rows[:MAX_LISTED], priority=Priority.HIGH)
    if case.tests:
        count = f"Runs differ in {len(differing)}." if differing else ""
        yield Paragraph([f"{plural(len(case.tests), 'test')} took steps, each compared by itself. {count}".strip()])


def summary(test: ComparedTest) -> str:
    modes = "; ".join(f"{spaced(mode)}: {spaced(agreement)}" for mode, agreement in test.agreement.items())
    return f"{plural(test.steps, 'step')} compared. {modes.capitalize()}."
