"""Talk to the runner: annotations, and the files for the summary and the outputs."""

from collections import Counter
from collections.abc import Mapping

from gpu_repro.model.enums import Severity, Verdict
from gpu_repro.model.finding import Finding
from gpu_repro.model.report import Report
from gpu_repro.util.text import printable, shorten

LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
MAX_PER_LEVEL = 9  # GitHub shows ten from a step, and one is kept for the verdict or the comment
MAX_MESSAGE = 4000


def append(env: Mapping[str, str], variable: str, text: str) -> None:
    """Append text to the file that a variable such as GITHUB_OUTPUT names. A failure is only a warning."""
    try:
        with open(env[variable], "a", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except (KeyError, OSError) as error:  # the comment and the exit code must still follow
        annotate("warning", f"Cannot write to {variable}: {error}. Check the runner's free space.")


def _escaped(text: str, characters: str) -> str:
    """Make text printable, and percent-encode the given characters, as workflow commands require."""
    text = printable(text)
    for character in characters:
        text = text.replace(character, f"%{ord(character):02X}")
    return text


def annotate(level: str, message: str, title: str = "gpu-repro", **place: object) -> None:
    """Print an annotation. `level` is GitHub's error, warning or notice, and `place` may give a file and a line."""
    properties = ",".join(
        f"{name}=" + _escaped(str(value), "%\n:,") for name, value in {**place, "title": title}.items()
    )
    print(f"::{level} {properties}::" + _escaped(shorten(message, MAX_MESSAGE), "%\n"), flush=True)


def annotate_report(report: Report) -> None:
    """Annotate a verdict other than a pass, and each line of the project that has a finding."""
    if report.verdict != Verdict.PASS:
        problems = list(report.problems)
        for part in (part for part in report.parts if part.verdict != Verdict.PASS):
            problems += [*part.problems, *(problem for case in part.cases for problem in case.problems)]
        annotate("error", "\n".join([report.summary, *(problem.message for problem in problems[:1])]))
    shown: Counter[Severity] = Counter()
    for finding in _findings_to_annotate(report):
        shown[finding.severity] += 1
        if shown[finding.severity] <= MAX_PER_LEVEL:
            fix = [finding.fix.advice, *finding.fix.lines] if finding.fix else []
            message = "\n".join([finding.message, *fix])
            annotate(LEVELS[finding.severity], message, finding.code, file=finding.file, line=finding.line)


def _findings_to_annotate(report: Report) -> list[Finding]:
    """Return the findings at a line of the project that are not allowed, each once however many cases share it."""
    distinct = {}
    for case in (case for part in report.parts for case in part.cases):
        for finding in case.findings:
            is_in_project = finding.file and finding.line and not finding.file.startswith("/")
            if is_in_project and not finding.allowed:
                distinct[finding.severity, finding.code, finding.op, finding.file, finding.line] = finding
    return list(distinct.values())
