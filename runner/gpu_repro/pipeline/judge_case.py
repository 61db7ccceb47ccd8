"""Run every check on one case, and put their outcomes together as its verdict and its report."""

import logging
import pkgutil
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpu_repro import checks
from gpu_repro.checks.each_test import with_tests
from gpu_repro.checks.interface import CaseContext, CaseFields, Check, ModeFields, Outcome
from gpu_repro.errors import BudgetSpent, NotStored, UserError
from gpu_repro.model.codes import SCRIPT_FAULTS, Code
from gpu_repro.model.enums import Agreement, Mode, RunOutcome, Severity, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import CaseReport, ModeReport, RunReport
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.source_lines import SourceLine
from gpu_repro.report.build import case_summary
from gpu_repro.spec.allowed_findings import allowance_for
from gpu_repro.spec.model import Allowance
from gpu_repro.util.text import some

log = logging.getLogger(__name__)

RECIPE_STILL_HOLDS = {Code.COST_EXCEEDED, Code.RESUME_DIFFERS, Code.CASES_DIFFER}


def _unfinished(why: str, advice: str, details: str = "") -> Outcome:
    return Outcome(problems=[Problem(f"The explanation is unfinished: {why}.", advice, details, Severity.WARNING)])


IN_PROGRESS = _unfinished("its runs had not ended when this was written", "If the check has ended, run it again.")
INTERRUPTED = _unfinished("the check was interrupted", "Run it again to get the rest.")


def judge_case(case: CaseContext, on_verdict: Callable[[CaseReport], None] = lambda report: None) -> CaseReport:
    """Judge the case by its compared runs alone, and then again with the follow-up runs that the checks ask for.

    `on_verdict` gets the first report, and the report so far if the follow-ups are interrupted.
    """
    for mode, agreement in case.compared.agreements.items():
        where = f", first in {agreement.first_difference}" if agreement.first_difference else ""
        log.info("case %d: %s mode: %s%s", case.case.number, mode, agreement.level, where)
    every_check: list[Check] = [pkgutil.resolve_name(f"{checks.__name__}.{name}")() for name in checks.CHECKS]
    case.may_run = False
    outcomes: dict[Check, Outcome] = {}
    unfinished = []
    for check in (check for check in every_check if check.applies(case)):
        case.wanted_runs = False
        outcomes[check] = check.run(case)
        unfinished += [check] if case.wanted_runs else []
    if not unfinished:
        return case_report(case, list(outcomes.values()))
    try:
        on_verdict(case_report(case, [*outcomes.values(), IN_PROGRESS]))
        faults = _follow_up(case, outcomes, unfinished)
    except KeyboardInterrupt:
        on_verdict(case_report(case, [*outcomes.values(), INTERRUPTED]))
        raise
    return case_report(case, [*outcomes.values(), *faults, *_budget_warning(case)])


def _follow_up(case: CaseContext, outcomes: dict[Check, Outcome], unfinished: list[Check]) -> list[Outcome]:
    """Let the checks make their runs, and update `outcomes` as each ends. Returns what went wrong on the way."""
    case.may_run, faults = True, []
    waiting = [check for check in outcomes if check in unfinished or check.reads_follow_ups]
    while waiting:
        check = waiting.pop(0)
        log.info("case %d: checking %s", case.case.number, type(check).__name__)
        try:
            outcomes[check] = check.run(case) if check.applies(case) else Outcome()
        except NotStored:
            raise
        except Exception as error:  # the verdict stands, whatever went wrong in explaining it
            faults.append(_fault(error))
        if revised := outcomes[check].revised:  # the checks that went by the compared runs alone must look again
            case.compared = revised
            waiting = [one for one in outcomes if one in waiting or one not in unfinished]
    return faults


def _budget_warning(case: CaseContext) -> list[Outcome]:
    purposes = list(dict.fromkeys(f'"{run.purpose}"' for run in case.over_budget))
    advice = f"Raise `budget` in the spec, or with --budget. Next to run: {some(purposes)}."
    return [_unfinished(str(BudgetSpent()), advice)] if purposes else []


def _fault(error: Exception) -> Outcome:
    if isinstance(error, UserError):
        return _unfinished(error.cause.removesuffix("."), error.advice)
    if isinstance(error, OSError):
        return _unfinished(
            error.strerror or str(error), "Check that TMPDIR and --out have room, and can be written to."
        )
    return _unfinished("gpu-repro broke down", "Please report this as a bug.", traceback.format_exc())


def case_report(case: CaseContext, outcomes: Sequence[Outcome]) -> CaseReport:
    """Combine the checks' outcomes. Whatever depends on more than one of them is decided here."""
    spec, agreements = case.spec, case.compared.agreements
    findings = _settled([finding for outcome in outcomes for finding in outcome.findings], spec.allow)
    problems = sorted((problem for outcome in outcomes for problem in outcome.problems), key=lambda p: p.severity.rank)
    verdict = _verdict(agreements[spec.require].level, findings, problems)

    fields = CaseFields()
    mode_fields = defaultdict[Mode, ModeFields](lambda: ModeFields())  # lean mode may be dropped after it was timed
    for outcome in outcomes:
        _add(fields, outcome.fields)
        for mode, own in outcome.modes.items():
            _add(mode_fields[mode], own)
    also_left_out = (item for outcome in outcomes for item in outcome.not_compared)
    fields["not_compared"] = (*fields.get("not_compared", ()), *also_left_out)
    errors = {finding.code for finding in findings if finding.severity == Severity.ERROR}
    if verdict == Verdict.ERROR or errors - RECIPE_STILL_HOLDS:  # identical runs of a broken script confirm nothing
        fields["recipe"] = None
    identical = agreements[Mode.DETERMINISTIC].level == Agreement.BITWISE  # further runs may have disproved that
    if not identical or any(outcome.voids_recipe for outcome in outcomes):
        fields["recipe"] = None
    if any(finding.code in SCRIPT_FAULTS for finding in findings):
        fields["suggested_tolerance"] = {}

    for mode in filter(None, (outcome.patch_costs_as for outcome in outcomes)):
        if (patch := fields.get("patch")) and not patch.cost:
            fields["patch"] = replace(patch, cost=mode_fields[mode].get("cost"))

    modes = {mode: ModeReport(agreements[mode].level, **mode_fields[mode]) for mode in agreements}
    usable = case.compared.usable(spec.require)
    without_steps = bool(usable) and not usable[0].has_steps
    return CaseReport(
        name=case.case.name,
        number=case.case.number,
        values=dict(case.case.values),
        verdict=verdict,
        summary=case_summary(verdict, spec.require, modes, findings, without_steps),
        modes=dict(modes.items()),
        findings=_with_source(with_tests(findings, fields.get("tests", ()), case.recordings), case.recordings),
        problems=tuple(problems),
        runs=tuple(map(_run_report, case.recordings)),
        **fields,
    )


def _add(fields: Any, more: Mapping[str, object]) -> None:
    if twice := fields.keys() & more.keys():
        raise ValueError(f"two checks fill in {', '.join(sorted(twice))}")
    fields.update(more)


def _settled(findings: Iterable[Finding], allow: Sequence[Allowance]) -> list[Finding]:
    """Keep one finding for each op or cause on a line, most severe first. Those that the spec allows become notes."""
    unique: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity.rank):
        if allowance := allowance_for(finding, allow):
            finding = replace(finding, severity=Severity.NOTE, allowed=allowance.reason)
        unique.setdefault((finding.code, finding.site, finding.op or finding.state or finding.message), finding)
    return sorted(unique.values(), key=lambda finding: finding.severity.rank)


def _verdict(required: Agreement, findings: Sequence[Finding], problems: Sequence[Problem]) -> Verdict:
    if any(problem.severity == Severity.ERROR for problem in problems):
        return Verdict.ERROR
    if required in (Agreement.DIVERGED, Agreement.REFUSED):
        return Verdict.FAIL
    if any(finding.severity == Severity.ERROR for finding in findings):
        return Verdict.FAIL
    return Verdict.PASS if required.agrees else Verdict.ERROR


def _with_source(findings: Sequence[Finding], recordings: Sequence[Recording]) -> tuple[Finding, ...]:
    """Quote each finding's line, from the source lines that the head's runs stored."""
    lines: dict[Site | None, SourceLine] = {
        line.site: line for recording in recordings if not recording.run.base for line in recording.source_lines
    }
    return tuple(lines[finding.site].attach_to(finding) if finding.site in lines else finding for finding in findings)


def _run_report(recording: Recording) -> RunReport:
    outcome = RunOutcome.STOPPED if recording.stopped else RunOutcome.FINISHED
    return RunReport(
        mode=recording.run.mode,
        seed=recording.run.seed,
        purpose=recording.run.purpose,
        outcome=outcome if recording.ok else RunOutcome.FAILED,
        steps=recording.step_count,
        seconds=round(recording.seconds, 1),
        folder=recording.folder,
    )
