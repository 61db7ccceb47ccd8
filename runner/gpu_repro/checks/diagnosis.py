"""Why do the runs differ, and what fixes that?"""

from collections.abc import Sequence

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.diagnose.diagnosis import Diagnosis, diagnose
from gpu_repro.diagnose.patching import Attempt
from gpu_repro.diagnose.try_replacements import offer_replacements
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import Cost, PatchReport
from gpu_repro.patch.changes import AddSwitches
from gpu_repro.plan.recipe_lines import STRICT_LINE, export_line, flag_line
from gpu_repro.probe.protocol.events import TracerFailed
from gpu_repro.probe.protocol.settings import FILL, Intervention
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting
from gpu_repro.util.text import some

NOT_ENOUGH = "We could make no edit for another of the findings."
ONE_OFF = Problem(
    "As written, only the first run differed. The later ones agreed with no fix, so no recipe is confirmed.",
    "Look for something that the first run leaves outside the project. For a rare race, raise `repeats` or `steps`.",
    severity=Severity.WARNING,
)


class Causes(Check):
    def run(self, case: CaseContext) -> Outcome:
        diagnosis = diagnose(case.spec, case.compared, case.follow_up, case.source_of, case.recordings)
        findings = offer_replacements(case.spec, case.compared, diagnosis.causes, case.follow_up)
        attempt = diagnosis.patch if diagnosis.patch and diagnosis.patch.patch.diff else None
        return Outcome(
            findings,
            [*[ONE_OFF] * bool(diagnosis.one_off), *_tracer_problems(diagnosis.tracer_faults)],
            CaseFields(patch=_report_on(case, diagnosis, attempt) if attempt else None),
            not_compared=diagnosis.not_compared,
            voids_recipe=diagnosis.one_off is not False,
            patch_costs_as=_mode_of(attempt) if attempt else None,
            revised=diagnosis.revised,
        )


def _report_on(case: CaseContext, diagnosis: Diagnosis, attempt: Attempt) -> PatchReport:
    exports = attempt.setup.intervention.variables
    caveat = f"It also needs `{export_line(exports)}` before Python starts." if exports else None
    may_cost = attempt.confirmed_by and any(cause.may_cost for cause in diagnosis.causes)
    cost = _measured_cost(case, attempt) if may_cost else None
    return PatchReport(attempt.patch.diff, attempt.confirmed_by, cost, caveat if attempt.confirmed_by else NOT_ENOUGH)


def _measured_cost(case: CaseContext, attempt: Attempt) -> Cost | None:
    if not attempt.runs[0].has_steps:
        return None
    settings = [Setting(Mode.AS_WRITTEN, Intervention()), Setting("patched", attempt.setup.intervention)]
    return Timer(attempt.runs[0], case.follow_up).in_separate_processes(settings).cost("patched", Mode.AS_WRITTEN)[0]


def _mode_of(attempt: Attempt) -> Mode | None:
    """Return the mode whose switches the patch sets, if it sets any."""
    lines = {line for change in attempt.patch.lines if isinstance(change, AddSwitches) for line in change.lines}
    if STRICT_LINE not in lines:
        return None
    return Mode.LEAN if flag_line(FILL, False) in lines else Mode.DETERMINISTIC


def _tracer_problems(faults: Sequence[TracerFailed]) -> list[Problem]:
    if not faults:
        return []
    message = f"Our tracer failed on {some(list(dict.fromkeys(fault.op for fault in faults)))}, which went untraced."
    return [Problem(message, "Please report this as a bug in gpu-repro.", faults[0].error, Severity.WARNING)]
