"""Decide whether the runs of one mode agree: bitwise, within the spec's tolerance, or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.divergence import Comparison, compare
from gpu_repro.compare.metric_gaps import Spread, comparable, metric_names, spread_of, summarise, tolerance_for
from gpu_repro.compare.saved_results import differing_files
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.metric_kinds import is_result, loosely
from gpu_repro.model.report import MetricReport
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import Spec, Tolerance

MACHINE_KEYS = ("device", "torch", "tensorflow", "jax")
SHOWN_UNDECLARED = 4  # undeclared metrics in a report; a logger may write hundreds


@dataclass(frozen=True)
class RunsAgreement:
    """How well the runs of one mode agree, and where they first diverge if they do."""

    level: Agreement
    first_step: int | None = None
    first_difference: str | None = None
    not_tolerated: str | None = None  # why the spec's tolerance does not cover the difference
    metrics: Mapping[str, MetricReport] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    seed: int | None = None  # at which the runs differ most
    comparison: Comparison = field(default_factory=Comparison)


@dataclass(frozen=True)
class ComparedRuns:
    """The planned runs of a case, and how well those of each mode agree. Lean mode is there only if it ran on a GPU."""

    runs: Mapping[Mode, Sequence[Recording]]
    agreements: Mapping[Mode, RunsAgreement]
    refused: tuple[Finding, ...] = ()  # the ops that strict mode refuses
    allowed_ops: tuple[str, ...] = ()  # those of them that the spec allows

    def usable(self, mode: Mode) -> list[Recording]:
        """The runs of a mode that did not fail."""
        return [recording for recording in self.runs[mode] if recording.ok]


def agreement_of(spec: Spec, recordings: Sequence[Recording]) -> RunsAgreement:
    """Compare the repeats of each seed, and return the worst agreement over all seeds."""
    if problem := next((recording.failure for recording in recordings if recording.failure), None) or _mixed_machines(
        recordings
    ):
        return RunsAgreement(Agreement.ERROR, problems=(problem,))
    names, groups = metric_names(spec, recordings), by_seed(recordings)
    spreads = {
        seed: {name: spread_of(name, repeats, tolerance_for(spec, name)) for name in names}
        for seed, repeats in groups.items()
    }
    complete = [name for name in names if all(found[name] for found in spreads.values())]
    judged = [_agreement_for_seed(spec, seed, repeats, spreads[seed]) for seed, repeats in groups.items()]
    worst = max(judged, key=lambda one: (one.level.rank, -(one.first_step or 0)))
    reports = {name: summarise([s for found in spreads.values() if (s := found[name])]) for name in complete}
    return replace(
        worst,
        metrics=_metrics_to_show(recordings, reports),
        problems=(
            *(_missing_metric(name, recordings) for name in names if name not in complete),
            *_missing_files(recordings),
        ),
    )


def _metrics_to_show(recordings: Sequence[Recording], counted: Mapping[str, MetricReport]) -> dict[str, MetricReport]:
    """Choose the report's metrics: all declared ones, and a few others.

    Of those, the ones that differ come first, and then those of an evaluation.
    """
    first = recordings[0]
    shown = {name: report for name, report in counted.items() if name not in first.found}
    others = {name: report for name, report in counted.items() if name in first.found}
    for name in filter(is_result, first.extras):
        spreads = [spread_of(name, repeats, Tolerance()) for repeats in by_seed(recordings).values()]
        if all(spreads) and comparable(name, recordings):
            others[name] = summarise([spread for spread in spreads if spread])
    room, seen = len(shown) + SHOWN_UNDECLARED, set(map(loosely, shown))
    for name in sorted(others, key=lambda name: (others[name].max_delta == 0, "train" in name.lower())):
        if len(shown) < room and loosely(name) not in seen:
            shown[name] = others[name]
            seen.add(loosely(name))
    return shown


def _agreement_for_seed(
    spec: Spec, seed: int, repeats: Sequence[Recording], spreads: Mapping[str, Spread | None]
) -> RunsAgreement:
    """Compare the repeats of one seed, and apply the spec's tolerance if they diverge."""
    if len(repeats) < 2:
        raise ValueError("one run agrees with nothing")
    comparison = compare(*repeats)
    if (first := comparison.first) is None:
        return RunsAgreement(Agreement.BITWISE)
    if comparison.inputs is None and (file := _differing_file(repeats)):
        comparison = replace(comparison, inputs=file)  # which no tolerance excuses either
    reason = _why_not_tolerated(spec, repeats, comparison, spreads) if spec.tolerance else None
    level = Agreement.WITHIN_TOLERANCE if spec.tolerance and reason is None else Agreement.DIVERGED
    step = None if first.without_steps else first.step
    return RunsAgreement(level, step, first.describe(), reason, seed=seed, comparison=comparison)


def _differing_file(repeats: Sequence[Recording]) -> Difference | None:
    """Return the first output file that differs between the repeats, if one does."""
    first = repeats[0]
    name = next((name for other in repeats[1:] for name in differing_files(first, other)), None)
    return Difference(first.step_count, Aspect.FILE, name, after_last_step=True) if name else None


def _why_not_tolerated(
    spec: Spec, repeats: Sequence[Recording], comparison: Comparison, spreads: Mapping[str, Spread | None]
) -> str | None:
    """Say why the spec's tolerance does not cover a difference, or return None if it does."""
    if (inputs := comparison.inputs) is not None:
        step = "" if inputs.part == Aspect.FILE else f" (step {inputs.step})"
        return f"no tolerance excuses a difference in {inputs.describe()}{step}"
    for name, spread in spreads.items():
        if spread is None or not spread.finite:
            return f"{name} is not present and finite in every run"
        tolerance = tolerance_for(spec, name)
        if not spread.covered and spread.delta <= tolerance.absolute:
            return f"{name} has more values in one run than in another"
        if not spread.covered:
            limit = (
                "which is beyond its tolerance"
                if name in spec.tolerance or spec.bare_tolerance
                else "and it has no tolerance"
            )
            return f"{name} differs by {spread.delta:.3g}, {limit}"
    if repeats[0].trainers and not any(spread and spread.step for spread in spreads.values()):
        return "no metric was taken after an update"
    return None


def _missing_metric(name: str, recordings: Sequence[Recording]) -> Problem:
    """Describe the first run that lacks a metric."""
    recording = next(r for r in recordings if (reading := r.reading(name)) is None or reading.value is None)
    why = recording.readings[name].missing if name in recording.readings else "other runs wrote it"
    return _missing_result(
        f"The metric {name} is missing from the {recording.run.mode} run: {why}.", "metrics", recording
    )


def _missing_files(recordings: Sequence[Recording]) -> Iterator[Problem]:
    """Yield a problem for each declared output that some run lacks."""
    for entry in recordings[0].outputs:
        if recording := next((recording for recording in recordings if recording.outputs[entry].missing), None):
            why = recording.outputs[entry].missing
            yield _missing_result(
                f"The output {entry} of the {recording.run.mode} run cannot be compared: {why}.", "outputs", recording
            )


def _missing_result(message: str, key: str, recording: Recording) -> Problem:
    """Add advice to a message about a missing result. `key` is the spec's key that declares it."""
    if recording.stopped:
        return Problem(
            f"{message} We stopped the script after {recording.step_count} steps because of `steps`.",
            "Shorten the script with its own option instead, or raise `steps` past an evaluation.",
        )
    return Problem(message, f"Check its entry under `{key}` against {recording.folder}/log.txt.")


def _mixed_machines(recordings: Sequence[Recording]) -> Problem | None:
    """Return a problem if the runs differ in their device or in their framework's version."""
    seen = {tuple((key, r.versions[key]) for key in MACHINE_KEYS if key in r.versions) for r in recordings}
    if len(seen) < 2:
        return None
    listed = "; ".join(sorted(", ".join(f"{key} {value}" for key, value in machine) or "unknown" for machine in seen))
    return Problem(f"The runs used different machines: {listed}.", "Make the script use one device in every run.")
