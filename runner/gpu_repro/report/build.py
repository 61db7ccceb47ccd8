"""Build a whole report from the reports on its cases, and word the sentences at the top of both."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpu_repro import __version__
from gpu_repro.errors import UserError
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import SCHEMA_VERSION, CaseReport, ModeReport, Report
from gpu_repro.plan.request import Request
from gpu_repro.probe.protocol.settings import Seeding

SEEDING = {
    Seeding.RUNNER: " We seeded the script (seeding: runner).",
    Seeding.OVERRIDE: " We seeded the script and shifted its own seeds (seeding: override).",
}
OTHER_FAULTS: dict[str, str] = {
    Code.RESUME_DIFFERS: "resuming changes the result",
    Code.CASES_DIFFER: "a setting that must not matter changes the result",
    Code.REPLICAS_DIFFER: "the ranks drift apart",
    Code.DATA_REPEATS: "the data repeats",
}
NOT_CHECKED = "Could not check."
OUTCOMES = {Verdict.FAIL: "failed", Verdict.ERROR: "could not be checked", Verdict.PASS: "passed"}


def build_report(request: Request, cases: Sequence[CaseReport], problems: Sequence[Problem]) -> Report:
    """Build the report of a check. A case that was asked for and is missing counts as an error."""
    spec, shard = request.spec, request.shard
    ordered = sorted(cases, key=lambda case: case.number or 0)
    verdicts = [case.verdict for case in ordered] + [Verdict.ERROR] * (len(request.case_numbers) - len(cases))
    summary = check_summary(ordered, verdicts, spec.seeding)
    return Report(
        schema_version=SCHEMA_VERSION,
        tool_version=__version__,
        name=spec.name,
        verdict=Verdict.overall(verdicts),
        summary=f"Shard {shard.index} of {shard.count} only. {summary}" if shard else summary,
        command=request.command,
        commit=request.commit,
        require=spec.require,
        seeding=spec.seeding,
        seeds=spec.seeds,
        repeats=spec.repeats,
        cases=tuple(ordered),
        problems=tuple(problems),
        shard=shard,
    )


def unchecked(error: UserError, name: str, command: str) -> Report:
    """Build the report of a check that never began, to take the place of an older one."""
    problem = Problem(error.cause, error.advice)
    return Report(SCHEMA_VERSION, __version__, name, Verdict.ERROR, NOT_CHECKED, command, problems=(problem,))


def check_summary(cases: Sequence[CaseReport], verdicts: Sequence[Verdict], seeding: Seeding | None) -> str:
    """Sum up all cases. `verdicts` also has one for each case that was not reached."""
    return _count_cases(cases, verdicts) + SEEDING.get(seeding or Seeding.SCRIPT, "")


def _count_cases(cases: Sequence[CaseReport], verdicts: Sequence[Verdict]) -> str:
    if not cases:
        return NOT_CHECKED
    if len(verdicts) == 1:
        return cases[0].summary
    counts = Counter(verdicts)
    if counts[Verdict.PASS] == len(verdicts):
        summaries = {case.summary for case in cases}
        if len(summaries) == 1:
            return f"All {len(cases)} cases pass. {cases[0].summary}"
        doubted = sum(output_differs(case.findings) for case in cases)
        doubt = f", but an undeclared result differs in {doubted} of them" if doubted else ""
        return f"All {len(cases)} cases pass{doubt}."
    parts = [f"{counts[verdict]} {outcome}" for verdict, outcome in OUTCOMES.items() if counts[verdict]]
    return f"Of {len(verdicts)} cases, {', '.join(parts)}."


def case_summary(
    verdict: Verdict, require: Mode, modes: Mapping[Mode, ModeReport], findings: Sequence[Finding], without_steps: bool
) -> str:
    """Sum up one case. It holds only our own words and numbers, so that it can be a heading."""
    if verdict == Verdict.ERROR:
        agree = modes[require].agreement.agrees
        return f"Could not check everything, although the runs agree {_in(require)}." if agree else NOT_CHECKED
    summary = (_failure if verdict == Verdict.FAIL else _pass)(require, modes, findings)
    if verdict == Verdict.PASS and (warned := other_faults(findings)):
        summary += f" But {' and '.join(warned)}."
    return f"{summary} Only metrics and files were compared." if without_steps else summary


def output_differs(findings: Sequence[Finding]) -> bool:
    """Whether the logs or other files contradict a pass, and the spec does not allow that."""
    return any(finding.code == Code.OUTPUT_DIFFERS and not finding.allowed for finding in findings)


def other_faults(findings: Sequence[Finding]) -> list[str]:
    """Name the faults that repeat exactly, and that a plain "reproducible" would so hide."""
    codes = dict.fromkeys(finding.code for finding in findings if finding.severity != Severity.NOTE)
    return [OTHER_FAULTS[code] for code in codes if code in OTHER_FAULTS]


def _failure(require: Mode, modes: Mapping[Mode, ModeReport], findings: Sequence[Finding]) -> str:
    required = modes[require]
    if required.agreement == Agreement.REFUSED:
        count = sum(finding.code == Code.NO_DETERMINISTIC_KERNEL and not finding.allowed for finding in findings)
        return f"Not reproducible: strict mode refuses {'an op' if count < 2 else f'ops in {count} places'}."
    if required.agreement == Agreement.DIVERGED:
        return f"Not reproducible {_in(require)}: {_divergence(required)}."
    codes = dict.fromkeys(finding.code for finding in findings if finding.severity == Severity.ERROR)
    if all(code in OTHER_FAULTS for code in codes):
        return f"The runs agree {_in(require)}, but {' and '.join(OTHER_FAULTS[code] for code in codes)}."
    return f"The runs agree {_in(require)}, but the check fails: {', '.join(codes)}."


def _pass(require: Mode, modes: Mapping[Mode, ModeReport], findings: Sequence[Finding]) -> str:
    required, written = modes[require], modes[Mode.AS_WRITTEN]
    if output_differs(findings):
        where = f" {_in(require)}" if written.agreement != Agreement.BITWISE else ""
        return f"An undeclared result differs between runs, although all that we compared is identical{where}."
    how = "Reproducible" if required.agreement == Agreement.BITWISE else "Reproducible within tolerance"
    overrode = any(finding.code == Code.FLAG_OVERRIDDEN for finding in findings)
    caveat = ", which overrode a switch that the script sets" if overrode else ""
    op_differs = any(finding.code == Code.NONDETERMINISTIC_OP and not finding.allowed for finding in findings)
    if op_differs and written.agreement == Agreement.BITWISE:
        rare_race = "As written, the runs agree, but an op can differ on equal inputs."
        return rare_race if require == Mode.AS_WRITTEN else f"{how} {_in(require)}{caveat}. {rare_race}"
    if require == Mode.AS_WRITTEN:
        return f"{how} as written."
    if required.agreement == written.agreement == Agreement.BITWISE:
        return f"Reproducible as written and in deterministic mode{caveat}."
    if written.agreement in (Agreement.WITHIN_TOLERANCE, Agreement.DIVERGED):
        return f"{how} {_in(require)}{caveat}. As written, {_divergence(written)}."
    return f"{how} {_in(require)}{caveat}."


def _in(mode: Mode) -> str:
    return "as written" if mode == Mode.AS_WRITTEN else f"in {mode} mode"


def _divergence(mode: ModeReport) -> str:
    return "the results differ" if mode.first_step is None else f"runs diverge at step {mode.first_step}"
