"""Why do the runs differ, and what fixes that?"""

from gpu_repro.checks.interface import CaseContext, Check, Outcome
from gpu_repro.diagnose.diagnosis import diagnose
from gpu_repro.diagnose.try_replacements import offer_replacements
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem

ONE_OFF = Problem(
    "As written, only the first run differed. The later ones agreed with no fix, so no recipe is confirmed.",
    "Look for something that the first run leaves outside the project. For a rare race, raise `repeats` or `steps`.",
    severity=Severity.WARNING,
)


class Causes(Check):
    def run(self, case: CaseContext) -> Outcome:
        diagnosis = diagnose(case.spec, case.compared, case.follow_up)
        findings = offer_replacements(case.spec, case.compared, diagnosis.causes, case.follow_up)
        return Outcome(findings, [ONE_OFF] if diagnosis.one_off else [], voids_recipe=diagnosis.one_off is not False)
