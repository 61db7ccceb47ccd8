"""What differs between runs, or could not be compared, and did not count."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_repro.model.metric_kinds import A_MACHINE_FACT, A_TIMING
from gpu_repro.model.report import CaseReport, NotCompared, Report
from gpu_repro.report.blocks import Block, Cell, Details, Name, Paragraph, Priority, Table
from gpu_repro.util.text import plural, shorten, some

COUNTED_AS = {A_TIMING: "timing", A_MACHINE_FACT: "machine fact"}
MAX_NAMES, MAX_NAME_LENGTH = 3, 80  # in the line for one reason
MAX_REASONS = 8
MAX_ROWS = 200  # report.json has all


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    return _blocks(case.not_compared)


def of_matrix(report: Report) -> Iterator[Block]:
    """Yield the same for all cases together, as they mostly have the same."""
    return _blocks(item for case in report.cases for item in case.not_compared)


def _blocks(listed: Iterable[NotCompared]) -> Iterator[Block]:
    """Yield a line for each reason, the harmless ones last. If those leave something out, a folded table has it."""
    items = sorted(dict.fromkeys(listed), key=lambda item: item.why in COUNTED_AS)
    by_reason: dict[str, list[str]] = {}
    for item in items:
        by_reason.setdefault(item.why, []).append(item.what)
    lines = [f"Not compared: {_group(why, names)}." for why, names in list(by_reason.items())[:MAX_REASONS]]
    if len(by_reason) > MAX_REASONS:
        lines.append(f"report.json has {plural(len(by_reason) - MAX_REASONS, 'more reason')} under `not_compared`.")
    yield Paragraph(lines, priority=Priority.HIGH)
    if len(by_reason) > MAX_REASONS or any(len(names) > MAX_NAMES for names in by_reason.values()):
        rows: list[list[Cell]] = [[Name(item.what), item.why] for item in items[:MAX_ROWS]]
        rest = f"report.json has {len(items) - MAX_ROWS} more." if len(items) > MAX_ROWS else ""
        yield Details("All that was not compared", [Table(["what", "why"], rows), Paragraph([rest])])


def _group(why: str, names: Sequence[str]) -> str:
    """Word one reason, as in "2 timings (train_runtime, epoch_times)"."""
    if noun := COUNTED_AS.get(why):
        names = list(dict.fromkeys(name.rpartition(" in ")[0] or name for name in names))  # the file does not matter
    listed = some([shorten(name, MAX_NAME_LENGTH) for name in names], MAX_NAMES)
    return f"{plural(len(names), noun)} ({listed})" if noun else f"{listed} ({why.removesuffix('.')})"
