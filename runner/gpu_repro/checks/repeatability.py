"""Put together the report on one case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks import unstepped
from gpu_repro.checks.evidence import Evidence
from gpu_repro.compare.agreement import RunsAgreement, by_seed
from gpu_repro.compare.metric_gaps import comparable
from gpu_repro.compare.saved_results import uncounted_parts
from gpu_repro.diagnose.rules import overridden_switch
from gpu_repro.model.enums import Agreement, Mode, RunOutcome, Severity, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import CaseReport, ModeReport, RunReport
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.source_lines import in_cell
from gpu_repro.report.verdict import case_verdict, settle, summary
from gpu_repro.spec.model import Spec

LISTED_FILES, LISTED_METRICS = 20, 5


def report_case(spec: Spec, evidence: Evidence, needs_gpu: bool) -> CaseReport:
    usable = {mode: [r for r in results if not trouble_with(r)] for mode, results in evidence.compared.items()}
    findings = settle([*evidence.findings, *_observed(spec, evidence, usable)], spec.allow)
    notebook = next((r.notebook for results in evidence.compared.values() for r in results), None)
    problems = tuple(_problems(spec, evidence, usable[spec.require], needs_gpu))
    required = evidence.modes[spec.require]
    verdict = case_verdict(required, findings, problems)
    counted = usable[spec.require] if required.level != Agreement.ERROR else []
    sample = next((r for r in (*counted, *evidence.every_run) if r.trainers or r.versions), None)
    only_written = (
        f" {unstepped.ONLY_WRITTEN}" if counted and not counted[0].trainers and verdict != Verdict.ERROR else ""
    )
    return CaseReport(
        name=evidence.case.name,
        verdict=verdict,
        summary=summary(verdict, spec.require, evidence.modes, findings) + only_written,
        steps_compared=min((result.step_count for result in counted), default=0),
        step_unit=sample.trainers[0].unit if sample and sample.trainers else None,
        stopped_early=any(result.stopped for result in counted),
        environment=dict(sample.versions) if sample else {},
        modes={mode: mode_report(agreement, usable[mode]) for mode, agreement in evidence.modes.items()},
        findings=tuple(in_cell(finding, notebook) for finding in findings),
        problems=problems,
        runs=tuple(map(run_report, evidence.every_run)),
        files_compared=_files_compared(counted),
    )


def _files_compared(results: Sequence[Recording]) -> tuple[str, ...]:
    names: list[str] = []
    for entry, output in results[0].outputs.items() if results else ():
        if all(result.outputs[entry].files for result in results):
            many = len(output.files) > LISTED_FILES
            names += [f"{entry} ({len(output.files)} files)"] if many else [file.name for file in output.files]
    return tuple(dict.fromkeys(names))


def _observed(spec: Spec, evidence: Evidence, usable: Mapping[Mode, Sequence[Recording]]) -> Iterator[Finding]:
    for mode, results in evidence.compared.items():
        yield from overridden_switch.non_finite(results, Severity.ERROR if mode == spec.require else Severity.WARNING)
    for results in usable.values():
        # Runs that are NaN throughout are alike whatever the seed does.
        yield from overridden_switch.seed_ignored([r for r in results if not any(p.non_finite for p in r.trainers)])
    if (runs := usable[spec.require]) and runs[0].trainers:
        undeclared = {*runs[0].found, *runs[0].extras}
        metrics = evidence.modes[spec.require].metrics
        yield from overridden_switch.early_metrics({name: metrics[name] for name in metrics if name not in undeclared})


def _problems(spec: Spec, evidence: Evidence, required: Sequence[Recording], needs_gpu: bool) -> Iterator[Problem]:
    own = evidence.modes[spec.require].problems
    yield from own
    if needs_gpu and any("device" not in r.versions for r in required if not r.trainers):
        message = "This check asks for a GPU, and we can tell that one was used only with PyTorch, TensorFlow and JAX."
        yield Problem(message, "Set `device: auto` without --gpus, or `device: cpu`.")
    elif needs_gpu and any(map(_only_on_cpu, required)):
        yield Problem(
            "The script never used a GPU, and this check asks for one.",
            "See whether the framework finds CUDA here, and whether the script moves its model there. "
            "To check on the CPU, set `device: cpu`.",
        )
    yield from evidence.problems
    yield from unstepped.problems(spec, list(spec.environments[evidence.case.number - 1].pins), required)
    if evidence.modes[spec.require].level == Agreement.BITWISE:
        yield from _uncounted(required)
    for mode, agreement in evidence.modes.items():
        if mode != spec.require and not own:  # else it is nearly always the same trouble twice
            yield from (replace(problem, severity=Severity.WARNING) for problem in agreement.problems)


def _only_on_cpu(result: Recording) -> bool:
    return all(found.get("device") == "CPU" for found in [p.versions for p in result.trainers] or [result.versions])


def _uncounted(results: Sequence[Recording]) -> Iterator[Problem]:
    """A number that we found may be a timing under a name that we do not know, so it can only warn."""
    moved = {
        f"{name[:60]} in {reading.source}": None
        for first, *others in by_seed(results).values()
        for name, reading in first.extras.items()
        if comparable(name, [first, *others]) and any(reading.differs_from(o.reading(name) or reading) for o in others)
    }
    for first, *others in by_seed(results).values():
        moved |= {name: None for other in others for name in uncounted_parts(first, other)}
    if moved:
        yield Problem(
            f"These differ between runs, and did not count: {', '.join(list(moved)[:LISTED_METRICS])}.",
            "If one is a result, declare it under `metrics`.",
            severity=Severity.WARNING,
        )


def mode_report(agreement: RunsAgreement, results: Sequence[Recording]) -> ModeReport:
    return ModeReport(
        agreement=agreement.level,
        first_step=agreement.first_step,
        first_difference=agreement.first_difference,
        not_tolerated=agreement.not_tolerated,
        metrics=dict(agreement.metrics),
        flags=dict(results[0].trainers[0].flags) if results and results[0].trainers else {},
    )


def run_report(result: Recording) -> RunReport:
    run = result.run
    outcome = (
        RunOutcome.FAILED if trouble_with(result) else RunOutcome.STOPPED if result.stopped else RunOutcome.FINISHED
    )
    return RunReport(
        run.mode, run.seed, run.purpose, outcome, result.step_count, round(result.seconds, 1), result.folder
    )
