"""Do two runs with one seed give the same result?"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks import compared_counts
from gpu_repro.checks.interface import CaseContext, CaseFields, Check, ModeFields, Outcome
from gpu_repro.checks.loss_curves import loss_curves
from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.policy import Policy
from gpu_repro.diagnose.rules import early_metric, non_finite, output_differs
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec

LISTED_FILES = 20
# Python's own "Exception ignored in" comes from a finalizer, and interrupts nothing.
TRACEBACK = re.compile(r"^(Exception ignored .*\n)?.*Traceback \(most recent call last\):$", re.MULTILINE)


class Repeatability(Check):
    def run(self, case: CaseContext) -> Outcome:
        spec, compared = case.spec, case.compared
        findings: list[Finding] = []
        for mode in DECIDING_MODES:
            severity = Severity.ERROR if mode == spec.require else Severity.WARNING
            findings += non_finite.findings_in(compared.runs[mode], severity)
        required = compared.agreements[spec.require]
        findings += early_metric.findings_in(compared.usable(spec.require), required.metrics)
        printed, not_in_logs = output_differs.investigate(spec, compared)
        findings += printed

        counted = compared.usable(spec.require) if required.level != Agreement.ERROR else []
        units = (recording.trainer.unit for recording in (*counted, *case.recordings) if recording.has_steps)
        policy = Policy(spec.ignore)
        fields = CaseFields(
            steps_compared=min((recording.step_count for recording in counted), default=0),
            step_unit=next(units, None),
            stopped_early=any(recording.stopped for recording in counted),
            evaluations_compared=compared_counts.evaluation_calls(counted[0], policy) if counted else 0,
            metrics_compared=compared_counts.metrics(counted[0], policy, required.not_compared) if counted else 0,
            saves_compared=compared_counts.saves(counted[0], policy) if counted else 0,
            files_compared=_files_compared(counted),
            not_compared=tuple(dict.fromkeys([*required.not_compared, *not_in_logs])),
            curves=loss_curves(compared.runs, case.request.matrix_size),
        )
        modes = {mode: _mode_fields(compared, mode) for mode in compared.runs}
        return Outcome(findings, list(_problems(spec, compared)), fields, modes)


def _mode_fields(compared: ComparedRuns, mode: Mode) -> ModeFields:
    agreement, usable = compared.agreements[mode], compared.usable(mode)
    return ModeFields(
        first_step=agreement.first_step,
        first_difference=agreement.first_difference,
        not_tolerated=agreement.not_tolerated,
        metrics=dict(agreement.metrics),
        flags=dict(usable[0].trainer.flags) if usable and usable[0].has_steps else {},
    )


def _files_compared(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Name the output files that every run wrote. An entry that stands for many is named once, with their number."""
    if not recordings:
        return ()
    names: list[str] = []
    for entry, output in recordings[0].outputs.items():
        if not all(recording.outputs[entry].files for recording in recordings):
            continue
        if len(output.files) > LISTED_FILES:
            names.append(f"{entry} ({len(output.files)} files)")
        else:
            names += [file.name for file in output.files]
    return tuple(dict.fromkeys(names))


def _problems(spec: Spec, compared: ComparedRuns) -> Iterator[Problem]:
    """What kept runs from being compared. It is an error in the required mode, and a warning in the others."""
    required, usable = compared.agreements[spec.require], compared.usable(spec.require)
    yield from required.problems
    yield from _lean_problems(compared)
    yield from _caught_errors(usable)
    if spec.steps and usable and not any(recording.has_steps for recording in usable):
        message = "`steps` had no effect: we see only PyTorch's steps, so the script ran to its end."
        yield Problem(message, "Shorten it with its own option, and remove `steps`.", severity=Severity.WARNING)
    if not required.problems:  # else the other mode nearly always has the same
        others = (compared.agreements[mode] for mode in DECIDING_MODES if mode != spec.require)
        yield from (replace(problem, severity=Severity.WARNING) for other in others for problem in other.problems)


def _caught_errors(recordings: Sequence[Recording]) -> Iterator[Problem]:
    """Warn of a script that may catch its own crash. Two runs that crash alike would pass for whole ones."""
    for recording in recordings:
        if not recording.stopped and not all(match[1] for match in TRACEBACK.finditer(recording.log_tail)):
            message = "The script exited with code 0, but the end of its log has a traceback."
            advice = "If it caught an error and gave up, only the steps before that error were compared."
            yield Problem(message, advice, recording.log_tail, severity=Severity.WARNING)
            return


def _lean_problems(compared: ComparedRuns) -> Iterator[Problem]:
    """Warn if lean mode does worse than deterministic mode."""
    lean = compared.agreements.get(Mode.LEAN)
    if lean is None or compared.agreements[Mode.DETERMINISTIC].level != Agreement.BITWISE:
        return
    yield from (replace(problem, severity=Severity.WARNING) for problem in lean.problems)
    if lean.first_step is not None:
        message = "The runs agree in deterministic mode, and diverge without its NaN fill and cuBLAS workspace."
        advice = "Look for memory from `torch.empty` that is read before it is written, or for several CUDA streams."
        yield Problem(message, advice, severity=Severity.WARNING)
