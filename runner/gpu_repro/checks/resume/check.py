"""Resume from the first deterministic run's checkpoint, and with `--against` from the base's."""

from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.checks.resume.findings import Loss, finding_for
from gpu_repro.checks.resume.lost_state import find_losses
from gpu_repro.checks.resume.resumed_runs import Checkpoint, Crashed, Resumed
from gpu_repro.compare.divergence import compare
from gpu_repro.compare.policy import Policy
from gpu_repro.errors import NotStored, Unfinished, UserError
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import NotCompared, ResumeReport
from gpu_repro.probe.protocol.resume import State

INCONCLUSIVE = CaseFields(resume=ResumeReport(Agreement.INCONCLUSIVE))
OLD_CHECKPOINTS = Fix("Keep reading the old keys and shapes, or convert stored checkpoints when you merge this.")


class Resume(Check):
    def applies(self, case: CaseContext) -> bool:
        return case.spec.resume is not None and case.compared.agreements[case.spec.require].level != Agreement.ERROR

    def run(self, case: CaseContext) -> Outcome:
        agreements = case.compared.agreements
        if agreements[Mode.DETERMINISTIC].level != Agreement.BITWISE:
            # A check that fails already outranks not knowing.
            severity = Severity.ERROR if agreements[case.spec.require].level.agrees else Severity.WARNING
            message = "Resuming was not checked, because that needs deterministic runs which are identical."
            return Outcome(
                problems=[Problem(message, "Fix what makes them differ, and check again.", severity=severity)],
                fields=INCONCLUSIVE,
            )
        try:
            return _check(case)
        except NotStored:
            raise
        except Unfinished as error:
            problem = Problem(f"Resuming was not checked: {error}.", "Run the check again, and let it end.")
        except UserError as error:
            log = error.log if isinstance(error, Crashed) else ""
            problem = Problem(f"Resuming could not be checked. {error.cause}", error.advice, log)
        return Outcome(problems=[problem], fields=INCONCLUSIVE)


def _check(case: CaseContext) -> Outcome:
    checkpoint = Checkpoint(case, case.compared.runs[Mode.DETERMINISTIC][0])
    resumed = checkpoint.resume()
    agreement, first = resumed.agreement, resumed.agreement.comparison.first
    if agreement.problems:
        raise UserError(agreement.problems[0].message, agreement.problems[0].advice)
    losses = find_losses(checkpoint, resumed)
    findings = [finding_for(loss, checkpoint, resumed, _severity(case, loss, resumed)) for loss in losses]
    base = _resume_the_base(case, checkpoint, resumed) if case.request.base else None
    report = ResumeReport(
        agreement.level,
        resumed.from_step,
        first_step=resumed.from_step + first.step if first else None,
        first_difference=agreement.first_difference,
        steps=min(rest.trainer.step_count for rest in resumed.rests),
        resumes_base=None if base is None or isinstance(base, NotCompared) else not base,
    )
    if other := next((one.difference for one in resumed.other_results), None):
        report = replace(report, agreement=Agreement.DIVERGED, first_step=other.step, first_difference=other.describe())
    listed = checkpoint.identical.not_compared if checkpoint.identical else [] if first else resumed.not_compared
    left_out = [replace(item, why=f"after resuming: {item.why}") for item in listed]
    if isinstance(base, NotCompared):
        return Outcome(findings, fields=CaseFields(resume=report), not_compared=[*left_out, base])
    return Outcome([*findings, *(base or ())], fields=CaseFields(resume=report), not_compared=left_out)


def _severity(case: CaseContext, loss: Loss, resumed: Resumed) -> Severity:
    is_tolerated = loss.state is None and resumed.agreement.level.agrees
    is_mild = loss.state in (State.GENERATOR, State.BUCKETS) or loss.is_mild or is_tolerated
    return Severity.WARNING if is_mild and case.spec.resume and not case.spec.resume.bitwise else Severity.ERROR


def _resume_the_base(case: CaseContext, own: Checkpoint, own_resumed: Resumed) -> list[Finding] | NotCompared:
    """Does this change break stored checkpoints? What follows their weights can tell only if it moves no number."""
    what = "resuming the base's checkpoint"
    old = next((one for one in case.recordings if one.run.base and one.run.is_first_deterministic and one.ok), None)
    if old is None:
        return NotCompared(what, "the base did not run")
    try:
        checkpoint = Checkpoint(case, old)
    except UserError:
        return NotCompared(what, "the base saves none")
    try:
        resumed = checkpoint.resume()
    except NotStored:
        raise
    except UserError as error:
        last_line = error.log.strip().splitlines()[-1:] if isinstance(error, Crashed) else []
        return [_breaks_checkpoints(error.cause, *last_line)]
    if not resumed.has_its_weights:
        return [_breaks_checkpoints("It loads the checkpoint, and trains from other weights.", state=State.WEIGHTS)]
    is_same_training = not compare(old, own.unbroken, policy=Policy(case.spec.ignore, sides_differ=True)).first
    if is_same_training and own_resumed.is_identical and (first := resumed.agreement.comparison.first):
        where = replace(first, steps_before=resumed.from_step).where()
        return [
            _breaks_checkpoints(f"It differs from the base {where}, although it resumes its own checkpoints exactly.")
        ]
    return []


def _breaks_checkpoints(*evidence: str, state: State | None = None) -> Finding:
    message = "this code cannot go on from a checkpoint that the base saved"
    return Finding(Code.RESUME_DIFFERS, Severity.ERROR, message, evidence=evidence, fix=OLD_CHECKPOINTS, state=state)
