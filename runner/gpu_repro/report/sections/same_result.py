"""Whether the result is also the same after a resume, and in the cases that must agree."""

from collections.abc import Iterator

from gpu_repro.model.enums import Agreement
from gpu_repro.model.report import CaseReport, Report, ResumeReport
from gpu_repro.report.blocks import Block, Paragraph, Priority
from gpu_repro.util.text import plural


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    agrees = f"Its result agrees with that of {case.agrees_with}." if case.agrees_with else ""
    yield Paragraph([_resumed(case.resume) if case.resume else "", agrees], priority=Priority.HIGH)


def _resumed(resume: ResumeReport) -> str:
    if resume.agreement == Agreement.INCONCLUSIVE:
        return ""
    base = " Checkpoints that the base saved still load." if resume.resumes_base else ""
    lead = f"Resumed after step {resume.from_step}"
    if resume.agreement == Agreement.BITWISE:
        return f"{lead}, the run is identical to the unbroken one for {plural(resume.steps, 'more step')}.{base}"
    tolerated = ", within tolerance" if resume.agreement.agrees else ""
    return f"{lead}, the run first differs at step {resume.first_step}, in {resume.first_difference}{tolerated}.{base}"
