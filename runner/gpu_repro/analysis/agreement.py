"""Whether the runs of one mode agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_repro.analysis.compare import Comparison, Difference, compare
from gpu_repro.analysis.metrics import Spread, metric_names, spread_of, summarise
from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.report.model import AGREEMENTS, MetricReport, Problem
from gpu_repro.results import Result
from gpu_repro.spec.model import Spec, Tolerance

BITWISE, WITHIN_TOLERANCE, DIVERGED, REFUSED, ERROR = AGREEMENTS


@dataclass(frozen=True)
class Agreement:
    level: str
    first_step: int | None = None
    first_difference: str | None = None
    not_tolerated: str | None = None  # why the spec's tolerance does not cover the difference
    metrics: Mapping[str, MetricReport] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    seed: int | None = None  # at which the runs differ most
    comparison: Comparison = field(default_factory=Comparison)


def by_seed(results: Sequence[Result]) -> dict[int, list[Result]]:
    groups: dict[int, list[Result]] = {}
    for result in results:
        groups.setdefault(result.run.seed, []).append(result)
    return groups


def agreement_of(spec: Spec, results: Sequence[Result]) -> Agreement:
    """The worst over all seeds."""
    if problem := next(filter(None, map(trouble_with, results)), None) or _mixed_machines(results):
        return Agreement(ERROR, problems=(problem,))
    names, groups = metric_names(spec, results), by_seed(results)
    spreads = {
        seed: {name: spread_of(name, repeats, spec.tolerance.get(name, Tolerance())) for name in names}
        for seed, repeats in groups.items()
    }
    complete = [name for name in names if all(found[name] for found in spreads.values())]
    judged = [_for_seed(spec, seed, repeats, spreads[seed]) for seed, repeats in groups.items()]
    worst = max(judged, key=lambda one: (AGREEMENTS.index(one.level), -(one.first_step or 0)))
    return replace(
        worst,
        metrics={name: summarise([s for found in spreads.values() if (s := found[name])]) for name in complete},
        problems=tuple(_missing(name, results) for name in names if name not in complete),
    )


def _for_seed(spec: Spec, seed: int, repeats: Sequence[Result], spreads: Mapping[str, Spread | None]) -> Agreement:
    if len(repeats) < 2:
        raise ValueError("one run agrees with nothing")
    comparison = compare(*repeats)
    moved = [(spread.step, name) for name, spread in spreads.items() if spread and spread.delta]
    if comparison.first is not None:
        step, what = comparison.first.step, comparison.first.describe()
    elif moved:
        step, what = min(moved)[0], f"the metric {min(moved)[1]}"
    else:
        return Agreement(BITWISE)
    reason = _not_tolerated(spec, comparison.inputs, spreads) if spec.tolerance else None
    level = WITHIN_TOLERANCE if spec.tolerance and reason is None else DIVERGED
    return Agreement(level, step, what, reason, seed=seed, comparison=comparison)


def _not_tolerated(spec: Spec, inputs: Difference | None, spreads: Mapping[str, Spread | None]) -> str | None:
    if inputs is not None:
        return f"no tolerance excuses a difference in {inputs.describe()} (step {inputs.step})"
    for name, spread in spreads.items():
        if spread is None or not spread.finite:
            return f"{name} is not present and finite in every run"
        if not spread.covered:
            limit = "which is beyond its tolerance" if name in spec.tolerance else "and it has no tolerance"
            return f"{name} differs by {spread.delta:.3g}, {limit}"
    if not any(spread and spread.step for spread in spreads.values()):
        return "no metric was taken after an update"
    return None


def _missing(name: str, results: Sequence[Result]) -> Problem:
    result = next(r for r in results if name in r.readings and r.readings[name].value is None)
    message = f"The metric {name} is missing from the {result.run.mode} run: {result.readings[name].missing}."
    if result.stopped:
        return Problem(
            f"{message} We stopped the script after {result.step_count} steps because of `steps`.",
            "Shorten the script with its own option instead, or raise `steps` past an evaluation.",
        )
    return Problem(message, f"Check its entry under `metrics` against {result.folder}/log.txt.")


def _mixed_machines(results: Sequence[Result]) -> Problem | None:
    seen = {tuple(r.trainers[0].versions.get(key) for key in ("device", "torch")) for r in results}
    if len(seen) < 2:
        return None
    listed = "; ".join(sorted(f"{device} with torch {torch}" for device, torch in seen))
    return Problem(f"The runs used different machines: {listed}.", "Make the script use one device in every run.")
