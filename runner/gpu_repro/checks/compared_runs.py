"""Gather the evidence on one case: its planned runs, and the follow-ups that they call for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks.cost import switch_costs
from gpu_repro.checks.cost.check import speed_findings
from gpu_repro.checks.cost.gpu_activity import on_gpu
from gpu_repro.checks.evidence import Evidence
from gpu_repro.compare.agreement import RunsAgreement, agreement_of
from gpu_repro.compare.speed import measure
from gpu_repro.diagnose.diagnosis import diagnose
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.diagnose.rules import refused_op
from gpu_repro.diagnose.try_replacements import offer_replacements
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.plan.runs import Case, Run, runs_of
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.report.verdict import allowance_for
from gpu_repro.spec.model import Spec

ByMode = dict[Mode, list[Recording]]


class Examination:
    def __init__(self, spec: Spec, case: Case, start: Execute) -> None:
        self._spec = spec
        self._case = case
        self._start = start
        self.every_run: list[Recording] = []

    def execute(self, runs: Sequence[Run]) -> list[Recording]:
        results = self._start(runs) if runs else []
        self.every_run += results
        return results

    def evidence(self, expects_gpu: bool, card_log: Callable[[], GpuLog]) -> Evidence:
        """With `expects_gpu`, lean mode starts beside the others, before we know that the script uses one."""
        spec = self._spec
        runs = self._planned(runs_of(spec, self._case, tuple(Mode) if expects_gpu else DECIDING_MODES))
        uses_gpu = any(map(on_gpu, [*runs[Mode.AS_WRITTEN], *runs[Mode.DETERMINISTIC]]))
        if uses_gpu and not expects_gpu and not any(map(trouble_with, runs[Mode.DETERMINISTIC])):
            runs |= self._planned(runs_of(spec, self._case, (Mode.LEAN,)))
        refused = self._refused_ops(runs)
        allowed_ops = sorted({f.op for f in refused if f.op and "::" in f.op and self._is_allowed(f)})
        if refused and all(map(self._is_allowed, refused)):
            runs |= self._with_allowed_ops(allowed_ops, uses_gpu)
            refused += refused_op.refused_in(runs[Mode.DETERMINISTIC], _severity(spec))
        lean = runs.pop(Mode.LEAN, [])
        blocked = not all(map(self._is_allowed, refused))
        modes = {
            m: RunsAgreement(Agreement.REFUSED) if blocked and m == Mode.DETERMINISTIC else agreement_of(spec, runs[m])
            for m in DECIDING_MODES
        }
        evidence = Evidence(self._case, runs, modes, tuple(refused))
        if uses_gpu and lean and not blocked and not any(map(trouble_with, runs[Mode.DETERMINISTIC])):
            evidence = _with_lean(spec, evidence, lean)
        evidence = replace(evidence, findings=(*refused, *diagnose(spec, evidence, self.execute)))
        evidence = replace(evidence, timings=measure(evidence.runs_with_lean, spec.warmup), card=card_log())
        findings = (*offer_replacements(spec, evidence, allowed_ops, self.execute), *speed_findings(spec, evidence))
        return self._priced(replace(evidence, findings=findings), allowed_ops)

    def _planned(self, runs: Sequence[Run]) -> ByMode:
        """A mode is given up at its first failure: more runs would only repeat it."""
        results: ByMode = {run.mode: [] for run in runs}
        for seed in self._spec.seeds:
            sound = {mode for mode, earlier in results.items() if not any(map(trouble_with, earlier))}
            for result in self.execute([run for run in runs if run.seed == seed and run.mode in sound]):
                results[result.run.mode].append(result)
        return results

    def _is_allowed(self, finding: Finding) -> bool:
        return allowance_for(finding.code, finding.op, self._spec.allow) is not None

    def _refused_ops(self, runs: Mapping[Mode, Sequence[Recording]]) -> list[Finding]:
        suspect = next(
            (r for r in runs[Mode.DETERMINISTIC] if refused_op.may_have_refused(r, runs[Mode.AS_WRITTEN])), None
        )
        return refused_op.survey(suspect, self.execute, _severity(self._spec)) if suspect else []

    def _with_allowed_ops(self, ops: Sequence[str], uses_gpu: bool) -> ByMode:
        """Deterministic mode notes whatever else is refused. Lean mode lets only `ops` through, and can be timed."""

        def allowing(run: Run) -> Run:
            if run.mode == Mode.DETERMINISTIC:
                return refused_op.permitting(run, f"{run.purpose}, allowed ops")
            changes = replace(run.changes, allowed_ops=tuple(ops) if run.mode == Mode.LEAN else ())
            return replace(run, purpose=f"{run.purpose}, allowed ops", changes=changes)

        modes = tuple(Mode) if uses_gpu else (Mode.DETERMINISTIC,)
        return self._planned([allowing(run) for run in runs_of(self._spec, self._case, modes)])

    def _priced(self, evidence: Evidence, allowed_ops: Sequence[str]) -> Evidence:
        firsts = [results[0] for results in evidence.runs_with_lean.values() if results]
        sound = [r for r in firsts if r.trainers and not trouble_with(r) and not r.run.changes.permit_refused]
        if not (self._spec.price_switches and sound and sound[0].run.mode == Mode.AS_WRITTEN):
            return evidence
        switches = switch_costs.price_switches(self._spec, sound[0], allowed_ops, self.execute)
        return replace(evidence, switches=switches, op_times=switch_costs.op_times(self._spec, sound, self.execute))


def _severity(spec: Spec) -> str:
    return Severity.ERROR if spec.require == Mode.DETERMINISTIC else Severity.WARNING


def _with_lean(spec: Spec, evidence: Evidence, results: Sequence[Recording]) -> Evidence:
    agreement = agreement_of(spec, results)
    problems = [replace(problem, severity=Severity.WARNING) for problem in agreement.problems]
    if evidence.modes[Mode.DETERMINISTIC].level != Agreement.BITWISE:
        problems = []
    elif agreement.first_step is not None:
        message = "The runs agree in deterministic mode, and part without its NaN fill and cuBLAS workspace."
        advice = "Look for memory from `torch.empty` that is read before it is written, or for several CUDA streams."
        problems.append(Problem(message, advice, severity=Severity.WARNING))
    return replace(evidence, lean=results, lean_agreement=agreement, problems=tuple(problems))
