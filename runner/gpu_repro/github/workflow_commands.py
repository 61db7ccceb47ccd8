"""Talk to the runner: annotations, and the files for the summary and the outputs."""

from collections import Counter
from collections.abc import Mapping

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import Report
from gpu_repro.util.text import printable, shorten

LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
MAX_PER_LEVEL = 9  # GitHub shows ten from a step, and one is kept for the verdict or the comment
MAX_MESSAGE = 4000


def append(env: Mapping[str, str], variable: str, text: str) -> None:
    try:
        with open(env[variable], "a", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except (KeyError, OSError) as error:  # the comment and the exit code must still follow
        annotate("warning", f"Cannot write to {variable}: {error}. Check the runner's free space.")


def _escaped(text: str, characters: str) -> str:
    text = printable(text)
    for character in characters:
        text = text.replace(character, f"%{ord(character):02X}")
    return text


def annotate(level: str, message: str, title: str = "gpu-repro", **place: object) -> None:
    properties = ",".join(
        f"{name}=" + _escaped(str(value), "%\n:,") for name, value in {**place, "title": title}.items()
    )
    print(f"::{level} {properties}::" + _escaped(shorten(message, MAX_MESSAGE), "%\n"), flush=True)


def annotate_report(report: Report) -> None:
    """Each guilty line once, however many cases share it."""
    if report.verdict != Verdict.PASS:
        problems = [*report.problems, *(problem for case in report.cases for problem in case.problems)]
        annotate("error", "\n".join([report.summary, *(problem.message for problem in problems[:1])]))
    findings = [f for case in report.cases for f in case.findings if f.file and f.line and not f.file.startswith("/")]
    shown: Counter[str] = Counter()
    for finding in {(f.severity, f.code, f.op, f.file, f.line): f for f in findings if not f.allowed}.values():
        shown[finding.severity] += 1
        if shown[finding.severity] <= MAX_PER_LEVEL:
            fix = [finding.fix.advice, *finding.fix.lines] if finding.fix else []
            message = "\n".join([finding.message, *fix])
            annotate(LEVELS[finding.severity], message, finding.code, file=finding.file, line=finding.line)
