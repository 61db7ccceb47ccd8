"""Decide whether the runs of one mode agree: bitwise, within the spec's tolerance, or not at all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_repro.compare.difference import WRITTEN, Aspect
from gpu_repro.compare.divergence import Comparison, compare
from gpu_repro.compare.metric_gaps import Spread, metric_names, spread_of, summarise, tolerance_for
from gpu_repro.compare.policy import Policy, described
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.metric_kinds import loosely
from gpu_repro.model.report import MetricReport, NotCompared
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import LOGGED_LOSS, LOSS, Spec, Tolerance

MACHINE_KEYS = ("device", "torch", "tensorflow", "jax")
RUNS_AGAINST_LUCK = {Mode.AS_WRITTEN: 5, Mode.DETERMINISTIC: 6}  # of one seed, where agreement is in doubt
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
    not_compared: tuple[NotCompared, ...] = ()  # over all seeds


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


def with_further_runs(spec: Spec, compared: ComparedRuns, recordings: Sequence[Recording]) -> ComparedRuns | None:
    """Judge a mode again if its runs were identical, and later runs just like them are not. Else return None."""
    runs, agreements = dict(compared.runs), dict(compared.agreements)
    for mode in (mode for mode in DECIDING_MODES if agreements[mode].level == Agreement.BITWISE):
        planned, folders = [replace(one.run, purpose="") for one in runs[mode]], {one.folder for one in runs[mode]}
        repeats = [one for one in recordings if one.ok and replace(one.run, purpose="") in planned]
        further = [one for one in repeats if one.folder not in folders]
        if further and (again := agreement_of(spec, [*runs[mode], *further])).comparison.first:
            runs[mode], agreements[mode] = [*runs[mode], *further], again
            if mode == Mode.DETERMINISTIC and Mode.LEAN in runs:  # it was judged against those that agreed by luck
                del runs[Mode.LEAN], agreements[Mode.LEAN]
    return None if runs == compared.runs else replace(compared, runs=runs, agreements=agreements)


def agreement_of(spec: Spec, recordings: Sequence[Recording], policy: Policy | None = None) -> RunsAgreement:
    """Compare the repeats of each seed, and return the worst agreement over all seeds."""
    policy = policy or Policy(spec.ignore)
    failure = next((recording.failure for recording in recordings if recording.failure), None)
    # Two commits or cases may each have a torch of their own.
    if problem := failure or _mixed_machines(recordings, ("device",) if policy.sides_differ else MACHINE_KEYS):
        return RunsAgreement(Agreement.ERROR, problems=(problem,))
    names, groups = metric_names(spec, recordings), by_seed(recordings)
    spreads = {
        seed: {name: spread_of(name, repeats, tolerance_for(spec, name)) for name in names}
        for seed, repeats in groups.items()
    }
    complete = [name for name in names if all(found[name] for found in spreads.values())]
    judged = [_agreement_for_seed(spec, policy, repeats, spreads[seed]) for seed, repeats in groups.items()]
    worst = max(judged, key=lambda one: (one.level.rank, -(one.first_step or 0)))
    reports = {name: summarise([s for found in spreads.values() if (s := found[name])]) for name in complete}
    return replace(
        worst,
        metrics=reports | _undeclared_to_show(recordings, reports, judged),
        not_compared=tuple(dict.fromkeys(item for one in judged for item in one.not_compared)),
        problems=(
            *(_missing_metric(name, recordings) for name in names if name not in complete),
            *_missing_files(recordings),
        ),
    )


def _undeclared_to_show(
    recordings: Sequence[Recording], declared: Iterable[str], judged: Sequence[RunsAgreement]
) -> dict[str, MetricReport]:
    """Choose a few undeclared metrics for the report: first those that differ, and then those of an evaluation."""
    differing = [name for one in judged for name in _differing_metrics(one.comparison)]
    results = [name for name in recordings[0].undeclared_results if name != LOGGED_LOSS]
    # Once training differs, every logged number does, and only results are worth their room.
    first_to_differ = [first.name for one in judged if (first := one.comparison.first) and first.part == Aspect.METRIC]
    names = sorted(results, key=lambda name: (name not in differing, "train" in name.lower()))
    shown: dict[str, MetricReport] = {}
    seen = set(map(loosely, declared))
    for name in filter(None, [*first_to_differ, *names]):
        if len(shown) == SHOWN_UNDECLARED or loosely(name) in seen:
            continue
        spreads = [spread_of(name, repeats, Tolerance()) for repeats in by_seed(recordings).values()]
        if all(spreads) and (name in differing or not any(spread and spread.delta for spread in spreads)):
            shown[name] = summarise([spread for spread in spreads if spread])
            seen.add(loosely(name))
    return shown


def _differing_metrics(comparison: Comparison) -> list[str]:
    return [found.name for found in comparison.differences if found.part == Aspect.METRIC and found.name]


def _agreement_for_seed(
    spec: Spec, policy: Policy, repeats: Sequence[Recording], spreads: Mapping[str, Spread | None]
) -> RunsAgreement:
    """Compare the repeats of one seed, and apply the spec's tolerance if they diverge."""
    if len(repeats) < 2:
        raise ValueError("one run agrees with nothing")
    comparison = compare(*repeats, policy=policy)
    if (first := comparison.first) is None:
        return RunsAgreement(Agreement.BITWISE, not_compared=comparison.not_compared)
    level, reason, not_compared = Agreement.DIVERGED, None, comparison.not_compared
    if spec.tolerance:
        undeclared = [name for name in _differing_metrics(comparison) if name not in spreads]
        # A tolerance allows training to differ, and all that is logged differs with it.
        judged = [name for name in undeclared if first.part in WRITTEN or name in spec.tolerance]
        spreads = {name: spread for name, spread in spreads.items() if not policy.why_ignored(name) or name == LOSS}
        spreads |= {name: spread_of(name, repeats, tolerance_for(spec, name)) for name in judged}
        if (reason := _why_not_tolerated(spec, repeats, comparison, spreads)) is None:
            level = Agreement.WITHIN_TOLERANCE
            not_compared += tuple(
                NotCompared(described(name, repeats[0].undeclared[name].source), "the tolerance does not name it")
                for name in undeclared
                if name not in judged
            )
    step = None if first.without_steps else first.shown_step
    seed = repeats[0].run.seed
    return RunsAgreement(
        level, step, first.describe(), reason, seed=seed, comparison=comparison, not_compared=not_compared
    )


def _why_not_tolerated(
    spec: Spec, repeats: Sequence[Recording], comparison: Comparison, spreads: Mapping[str, Spread | None]
) -> str | None:
    """Say why the spec's tolerance does not cover a difference, or return None if it does."""
    if (inputs := comparison.inputs) is not None:
        return f"no tolerance excuses a difference in {inputs.describe()} (step {inputs.shown_step})"
    if file := next((found for found in comparison.differences if found.part == Aspect.FILE), None):
        return f"no tolerance excuses a difference in {file.describe()}"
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


def _mixed_machines(recordings: Sequence[Recording], keys: Sequence[str]) -> Problem | None:
    """Return a problem if the runs differ in their device or in their framework's version."""
    seen = {tuple((key, r.versions[key]) for key in keys if key in r.versions) for r in recordings}
    if len(seen) < 2:
        return None
    listed = "; ".join(sorted(", ".join(f"{key} {value}" for key, value in machine) or "unknown" for machine in seen))
    return Problem(f"The runs used different machines: {listed}.", "Make the script use one device in every run.")
