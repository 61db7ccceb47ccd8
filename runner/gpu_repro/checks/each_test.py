"""Under pytest: which tests are reproducible, and to which does a finding belong?"""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.compare.agreement import agreement_of
from gpu_repro.model.codes import SCRIPT_FAULTS, Code
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Verdict
from gpu_repro.model.finding import Finding
from gpu_repro.model.report import ComparedTest
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some


class EachTest(Check):
    def applies(self, case: CaseContext) -> bool:
        required = case.spec.require
        return case.compared.agreements[required].level.was_compared and bool(case.compared.runs[required][0].tests)

    def run(self, case: CaseContext) -> Outcome:
        runs = case.compared.runs[case.spec.require]
        steps = {name: part.step_count for run in runs[::-1] for name, part in run.tests.items() if part.has_steps}
        modes = [mode for mode in DECIDING_MODES if case.compared.agreements[mode].level.was_compared]
        tests = []
        for name, count in steps.items():
            levels: dict[str, Agreement] = {mode: _agreement(case, mode, name) for mode in modes}
            verdict = Verdict.PASS if levels[case.spec.require].agrees else Verdict.FAIL
            tests.append(ComparedTest(name, verdict, count, levels))
        return Outcome(fields=CaseFields(tests=tuple(tests)))


def _agreement(case: CaseContext, mode: Mode, test: str) -> Agreement:
    if case.compared.agreements[mode].level == Agreement.BITWISE:
        return Agreement.BITWISE
    parts = [recording.of_test(test) for recording in case.compared.runs[mode]]
    if not all(part.has_steps for part in parts):
        return Agreement.DIVERGED if any(part.has_steps for part in parts) else Agreement.BITWISE
    return agreement_of(replace(case.spec, metrics=()), parts).level


def with_tests(
    findings: Sequence[Finding], tests: Sequence[ComparedTest], recordings: Sequence[Recording]
) -> list[Finding]:
    """Give each finding the test in which its line ran. Of several, those whose runs differ come first."""
    ran_in: dict[Site | None, dict[str, None]] = {}
    for name, part in (item for recording in recordings for item in recording.tests.items()):
        for process in part.processes:
            lines = process.line_values() if part.run.instruments.trace_python else []
            for site in filter(None, (*(event.site for event in process.events), *(line.site for line in lines))):
                ran_in.setdefault(site, {})[name] = None
    differing = [test.name for test in tests if set(test.agreement.values()) != {Agreement.BITWISE}]

    def placed(finding: Finding) -> Finding:
        names = list(ran_in.get(finding.site, ()))
        if names := [name for name in names if name in differing] or names:
            also = [f"The line also runs in {some(names[1:])}."] if names[1:] else []
            return replace(finding, test=names[0], evidence=(*finding.evidence, *also))
        is_the_cause = len(differing) == 1 and finding.code in (*SCRIPT_FAULTS, Code.UNEXPLAINED)
        return replace(finding, test=differing[0]) if is_the_cause else finding

    return list(map(placed, findings))
