"""Every run of a case, and the environment and flags that the runs had."""

from collections.abc import Iterator

from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report.blocks import Block, Cell, Code, Details, Name, Table
from gpu_repro.report.formatting import spaced


def details(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the table of runs, then the versions, each mode's flags and the files that were compared."""
    rows: list[list[Cell]] = [
        [spaced(run.mode), str(run.seed), Name(run.purpose), run.outcome, str(run.steps), f"{run.seconds:.0f} s"]
        for run in case.runs
    ]
    facts = [f"{key}: {value}" for key, value in case.environment.items()]
    if case.libraries:
        facts.append(f"libraries: {', '.join(f'{name} {version}' for name, version in case.libraries.items())}")
    for name, mode in case.modes.items():
        if flags := ", ".join(f"{flag}={value}" for flag, value in mode.flags.items()):
            facts.append(f"{name} flags: {flags}")
    facts += [f"file compared: {name}" for name in case.files_compared]
    table = Table(["mode", "seed", "purpose", "outcome", "steps", "time"], rows)
    yield Details("Runs and environment", [table, Code("\n".join(facts))])
