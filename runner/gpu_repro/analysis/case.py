"""Put together the report on one case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_repro.analysis import observed
from gpu_repro.analysis.agreement import ERROR as NO_AGREEMENT
from gpu_repro.analysis.agreement import Agreement
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.analysis.verdict import case_verdict, settle, summary
from gpu_repro.report.model import ERROR, WARNING, CaseReport, Finding, ModeReport, Problem, RunReport
from gpu_repro.results import Result
from gpu_repro.spec.model import Spec


def report_case(spec: Spec, evidence: Evidence, needs_gpu: bool) -> CaseReport:
    usable = {mode: [r for r in results if not trouble_with(r)] for mode, results in evidence.compared.items()}
    findings = settle([*evidence.findings, *_observed(spec, evidence, usable)], spec.allow)
    problems = tuple(_problems(spec, evidence, usable[spec.require], needs_gpu))
    required = evidence.modes[spec.require]
    verdict = case_verdict(required, findings, problems)
    counted = usable[spec.require] if required.level != NO_AGREEMENT else []
    sample = next((r.trainers[0] for r in (*counted, *evidence.every_run) if r.trainers), None)
    return CaseReport(
        name=evidence.case.name,
        verdict=verdict,
        summary=summary(verdict, spec.require, evidence.modes, findings),
        steps_compared=min((result.step_count for result in counted), default=0),
        step_unit=sample.unit if sample else None,
        stopped_early=any(result.stopped for result in counted),
        environment=dict(sample.versions) if sample else {},
        modes={mode: _mode(agreement, usable[mode]) for mode, agreement in evidence.modes.items()},
        findings=findings,
        problems=problems,
        runs=tuple(map(run_report, evidence.every_run)),
    )


def _observed(spec: Spec, evidence: Evidence, usable: Mapping[str, Sequence[Result]]) -> Iterator[Finding]:
    for mode, results in evidence.compared.items():
        yield from observed.non_finite(results, ERROR if mode == spec.require else WARNING)
    for results in usable.values():
        # Runs that are NaN throughout are alike whatever the seed does.
        yield from observed.seed_ignored([r for r in results if not any(p.non_finite for p in r.trainers)])
    yield from observed.early_metrics(evidence.modes[spec.require].metrics)


def _problems(spec: Spec, evidence: Evidence, required: Sequence[Result], needs_gpu: bool) -> Iterator[Problem]:
    own = evidence.modes[spec.require].problems
    yield from own
    if needs_gpu and any(all(p.versions.get("device") == "CPU" for p in r.trainers) for r in required):
        yield Problem(
            "The script never used a GPU, and this check asks for one.",
            "See whether torch finds CUDA here, and whether the script moves its model there. "
            "To check on the CPU, set `device: cpu`.",
        )
    yield from evidence.problems
    for mode, agreement in evidence.modes.items():
        if mode != spec.require and not own:  # else it is nearly always the same trouble twice
            yield from (replace(problem, severity=WARNING) for problem in agreement.problems)


def _mode(agreement: Agreement, results: Sequence[Result]) -> ModeReport:
    return ModeReport(
        agreement=agreement.level,
        first_step=agreement.first_step,
        first_difference=agreement.first_difference,
        not_tolerated=agreement.not_tolerated,
        metrics=dict(agreement.metrics),
        flags=dict(results[0].trainers[0].flags) if results else {},
    )


def run_report(result: Result) -> RunReport:
    run = result.run
    outcome = "failed" if trouble_with(result) else "stopped" if result.stopped else "finished"
    return RunReport(
        run.mode, run.seed, run.purpose, outcome, result.step_count, round(result.seconds, 1), result.folder
    )
