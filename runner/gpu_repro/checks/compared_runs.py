"""The first stage of a case: run every seed several times in each mode, and see how well the repeats agree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from gpu_repro.checks.lucky_runs import runs_against_luck
from gpu_repro.compare.agreement import ComparedRuns, RunsAgreement, agreement_of
from gpu_repro.diagnose.rules import refused_op
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Severity
from gpu_repro.plan.modes import nccl_settings_missing_from
from gpu_repro.plan.runs import Case, Run, runs_of, timing_run
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.allowed_findings import allowance_for
from gpu_repro.spec.model import Spec

ByMode = dict[Mode, list[Recording]]


class Execute(Protocol):
    def __call__(self, runs: Sequence[Run], next_timed: Run | None = None) -> list[Recording]: ...


def run_and_compare(spec: Spec, case: Case, execute: Execute, expects_gpu: bool) -> ComparedRuns:
    """Carry out the planned runs, and list the ops that strict mode refuses if it refuses any.

    With `expects_gpu`, lean mode and the timing run start beside the others, before we know that the script uses a GPU.
    """
    will_time = expects_gpu and (spec.budget > 0 or spec.max_cost is not None)
    planned = _one_lean_run(runs_of(spec, case, tuple(Mode) if expects_gpu else DECIDING_MODES))
    runs = _run_seed_by_seed(planned, execute, timing_run(case, spec.seeds[0]) if will_time else None)
    uses_gpu = any(recording.on_gpu for mode in DECIDING_MODES for recording in runs[mode])
    if uses_gpu and not expects_gpu and _all_ok(runs[Mode.DETERMINISTIC]):
        runs |= _run_seed_by_seed(_one_lean_run(runs_of(spec, case, (Mode.LEAN,))), execute)

    severity = Severity.ERROR if spec.require == Mode.DETERMINISTIC else Severity.WARNING
    refused = refused_op.list_all(runs[Mode.DETERMINISTIC], runs[Mode.AS_WRITTEN], execute, severity)
    allowed = [finding for finding in refused if allowance_for(finding, spec.allow)]
    allowed_ops = tuple(sorted({finding.op for finding in allowed if finding.op and "::" in finding.op}))
    if refused and allowed == refused:
        again = _one_lean_run(runs_of(spec, case, tuple(Mode) if uses_gpu else (Mode.DETERMINISTIC,)))
        runs |= _run_seed_by_seed([_allowing(run, allowed_ops) for run in again], execute)
        refused += refused_op.findings_in(runs[Mode.DETERMINISTIC], severity)

    blocked = not all(allowance_for(finding, spec.allow) for finding in refused)
    lean = runs.pop(Mode.LEAN, [])
    agreements = {
        mode: RunsAgreement(Agreement.REFUSED) if blocked and mode == Mode.DETERMINISTIC else agreement_of(spec, found)
        for mode, found in runs.items()
    }
    for mode in (Mode.AS_WRITTEN, Mode.DETERMINISTIC):
        if more := runs_against_luck(mode, spec, runs, agreements):
            runs[mode] += execute(more)
            agreements[mode] = agreement_of(spec, runs[mode])
    if lean and uses_gpu and agreements[Mode.DETERMINISTIC].level.agrees:
        runs[Mode.LEAN], agreements[Mode.LEAN] = _judge_lean(spec, lean, runs[Mode.DETERMINISTIC], execute)
    return ComparedRuns(runs, agreements, tuple(refused), allowed_ops)


def _one_lean_run(runs: Sequence[Run]) -> list[Run]:
    """Keep only the first run of each seed in lean mode."""
    lean = {run.seed: run for run in reversed(runs) if run.mode == Mode.LEAN}
    return [run for run in runs if run.mode != Mode.LEAN or run is lean[run.seed]]


def _judge_lean(
    spec: Spec, lean: list[Recording], deterministic: Sequence[Recording], execute: Execute
) -> tuple[list[Recording], RunsAgreement]:
    """Judge lean mode. If its ranks do not repeat without the NCCL settings, it gets them back and is judged again."""
    judged, agreement = _confirm_lean(spec, lean, deterministic, execute)
    missing = nccl_settings_missing_from(lean[0].run.intervention)
    has_ranks = any(process.role.rank for recording in deterministic for process in recording.trainers)
    if agreement.level == Agreement.BITWISE or not (missing and has_ranks):
        return judged, agreement
    if agreement_of(spec, deterministic).level != Agreement.BITWISE:  # they do not cure it
        return judged, agreement
    again = [replace(one.run.plus(Intervention(variables=missing)), purpose="run 1, NCCL settings") for one in lean]
    return _confirm_lean(spec, _run_seed_by_seed(again, execute)[Mode.LEAN], deterministic, execute)


def _confirm_lean(
    spec: Spec, lean: list[Recording], deterministic: Sequence[Recording], execute: Execute
) -> tuple[list[Recording], RunsAgreement]:
    """One run confirms lean mode if it has the bits of the deterministic ones. Else it gets its own repeats."""
    agreement = agreement_of(spec, [*lean, *deterministic])
    if agreement.level == Agreement.BITWISE or not _all_ok(lean):
        return lean, agreement
    numbers = range(2, spec.repeats + 1)
    repeats = [replace(one.run, purpose=f"run {number}") for one in lean for number in numbers]
    lean = [*lean, *_run_seed_by_seed(repeats, execute)[Mode.LEAN]]
    return lean, agreement_of(spec, lean)


def _all_ok(recordings: Sequence[Recording]) -> bool:
    return all(recording.ok for recording in recordings)


def _run_seed_by_seed(runs: Sequence[Run], execute: Execute, next_timed: Run | None = None) -> ByMode:
    """Carry out the runs of one seed at a time. A mode is given up at its first failure, which would only repeat."""
    by_mode: ByMode = {mode: [] for mode in Mode if any(run.mode == mode for run in runs)}
    for seed in dict.fromkeys(run.seed for run in runs):
        batch = [run for run in runs if run.seed == seed and _all_ok(by_mode[run.mode])]
        for recording in execute(batch, next_timed if seed == runs[-1].seed else None):
            by_mode[recording.run.mode].append(recording)
    return by_mode


def _allowing(run: Run, ops: tuple[str, ...]) -> Run:
    """Let the refused ops that the spec allows run natively.

    Deterministic mode lets any op through and records it, so that a further one is still found. That is slow, so lean
    mode lets only `ops` through, and can be timed.
    """
    intervention = {
        Mode.AS_WRITTEN: Intervention(),
        Mode.DETERMINISTIC: Intervention(permit_refused=True),
        Mode.LEAN: Intervention(allowed_ops=ops),
    }[run.mode]
    return replace(run.plus(intervention), purpose=f"{run.purpose}, allowed ops")
