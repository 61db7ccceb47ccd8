"""Run the base beside the head, and say what the change did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks.evidence import Evidence
from gpu_repro.checks.seeds import last_values
from gpu_repro.compare.across_commits import Doubt, first_change, products
from gpu_repro.compare.agreement import RunsAgreement, agreement_of, by_seed
from gpu_repro.compare.divergence import Difference, earliest
from gpu_repro.compare.seed_noise import change_between
from gpu_repro.compare.speed import measure
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.execute.base_commit import Base
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import BaseReport, MetricChange
from gpu_repro.probe.base_isolation import CHECKOUT_READ, INSTALLED_COPY, RECENT_READ
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec
from gpu_repro.util.text import some

CHANGED = Code.BASE_DIFFERS
SLOWER = Code.BASE_SLOWER
SIDES = ("head", "base")


def with_base(spec: Spec, evidence: Evidence, base: Base, execute: Execute) -> tuple[Evidence, BaseReport]:
    """The evidence gains what the spec's `against` makes of the answer."""
    report = _compare(spec, evidence, base, execute)
    findings, problems = list(_gates(spec, report)), []
    # A head that does not agree with itself fails already, which outranks not knowing.
    if spec.base_require and report.agreement == Agreement.INCONCLUSIVE and evidence.modes[spec.require].level.agrees:
        message = f"`against.require` could not be checked: {report.inconclusive}."
        problems.append(Problem(message, "To go on without the comparison, leave out --against."))
    more = replace(evidence, findings=(*evidence.findings, *findings), problems=(*evidence.problems, *problems))
    return more, report


def _compare(spec: Spec, evidence: Evidence, base: Base, execute: Execute) -> BaseReport:
    report = BaseReport(base.ref, base.commit, Agreement.INCONCLUSIVE, untested=_untested(base, ()))
    head = evidence.compared[Mode.DETERMINISTIC]
    if base.unusable or not evidence.modes[Mode.DETERMINISTIC].level.agrees:
        return replace(report, inconclusive=base.unusable or "this commit's deterministic runs do not agree")
    # Speed is taken as written, on one seed. The head runs again, so that the two can take turns.
    written = evidence.compared[Mode.AS_WRITTEN]
    timeable = all(result.trainers and not trouble_with(result) for result in written)
    timed = [replace(r.run, purpose="beside the base") for r in written if timeable and r.run.seed == spec.seeds[0]]
    results: list[Recording] = []
    for seed, repeats in by_seed(head).items():
        runs = [replace(result.run, base=True, purpose="the base", timed=False) for result in repeats]
        pairs = [(run, replace(run, base=True, purpose="the base")) for run in timed if run.seed == seed]
        runs += [run for number, pair in enumerate(pairs) for run in pair[:: -1 if number % 2 else 1]]
        if not any(trouble_with(result) for result in results if result.run.mode == Mode.DETERMINISTIC):
            results += execute(runs)
    old = [result for result in results if result.run.mode == Mode.DETERMINISTIC]
    if why := _unusable(agreement_of(spec, old), old):
        return replace(report, inconclusive=why)
    sides = {
        name: [r for r in results if r.run.mode == Mode.AS_WRITTEN and r.run.base == (name == "base")] for name in SIDES
    }
    timings = measure(sides, spec.warmup)
    cost, untimed = timings.cost(*SIDES, spec.base_max_cost) if timed else (None, "no steps were timed")
    report = replace(report, cost=cost, cost_inconclusive=untimed, untested=_untested(base, old))
    return _judged(spec, report, old, head, list(evidence.modes[Mode.DETERMINISTIC].metrics))


def _unusable(agreement: RunsAgreement, results: Sequence[Recording]) -> str | None:
    if agreement.problems:
        failed = next((result for result in results if trouble_with(result)), results[0])
        return (
            f"the base did not run under today's spec ({failed.folder}/log.txt). {agreement.problems[0].message[:-1]}"
        )
    if not agreement.level.agrees:
        return f"the base's own runs differ, in {agreement.first_difference}"
    if installed := next((note.what for result in results for note in result.notes(INSTALLED_COPY)), None):
        return f"both sides import an installed copy of {installed}; install the project with `pip install -e`"
    if name := next((note.what for result in results for note in result.notes(CHECKOUT_READ)), None):
        return f"the base read the changed {name} from the checkout; use a path that is relative to the project"
    return None


def _untested(base: Base, results: Sequence[Recording]) -> str | None:
    def paths(kind: str) -> set[str]:
        return {note.value for result in results for note in result.notes(kind)}

    shared = {
        "not in git, newer than the base, and read by both sides": paths(RECENT_READ),
        "outside the project, written during this check, and read by the base": paths("outside-file"),
    }
    reasons = [f"any part of the change in {some(sorted(found))} ({why})" for why, found in shared.items() if found]
    return "; ".join([*base.untested, *reasons]) or None


def _judged(
    spec: Spec, report: BaseReport, old: Sequence[Recording], new: Sequence[Recording], names: list[str]
) -> BaseReport:
    sides = list(zip(by_seed(old).values(), by_seed(new).values(), strict=True))
    found = [item for base, head in sides for item in (first_change(base[0], head[0]), *products(base, head))]
    first = earliest([item for item in found if isinstance(item, Difference)])
    if first is None:
        return replace(report, agreement=Agreement.BITWISE, uncounted=_uncounted(found, new[0]))
    level = agreement_of(spec, [runs[0] for pair in sides for runs in pair]).level
    if level != Agreement.WITHIN_TOLERANCE and any(
        agreement_of(spec, side).level != Agreement.BITWISE for side in (old, new)
    ):
        return replace(report, inconclusive="the sides differ, but neither repeats itself in every bit")
    metrics = {name: moved for name in names if (moved := _metric_change(name, old, new))}
    return replace(
        report,
        agreement=Agreement.WITHIN_TOLERANCE if level == Agreement.WITHIN_TOLERANCE else Agreement.DIVERGED,
        first_step=first.step if new[0].trainers else None,
        first_difference=first.describe(),
        metrics=metrics,
        uncounted=_uncounted(found, new[0]) if level == Agreement.WITHIN_TOLERANCE else None,
    )


def _uncounted(found: Sequence[Difference | Doubt | None], head: Recording) -> str | None:
    """The doubts, and the results that no tolerance was held against because the spec does not name them."""
    moved = (item.name for item in found if isinstance(item, Difference) and item.part == "metric")
    names = [*(name for name in moved if name and name not in head.readings), *(i for i in found if isinstance(i, str))]
    return some(list(dict.fromkeys(names))) or None


def _metric_change(name: str, *sides: Sequence[Recording]) -> MetricChange | None:
    base, head = ([runs[0] for runs in last_values(name, side)] for side in sides)
    return change_between(base, head)


def _gates(spec: Spec, report: BaseReport) -> Iterator[Finding]:
    if spec.base_require and report.agreement not in (Agreement.BITWISE, spec.base_require, Agreement.INCONCLUSIVE):
        yield Finding(
            CHANGED,
            Severity.ERROR,
            f"the change moves {report.first_difference}, and `against.require` is {spec.base_require}",
            fix=Fix("If the change is meant to move the numbers, leave out --against for it."),
        )
    limit, cost = spec.base_max_cost, report.cost
    if limit is not None and cost is None:
        message = f"step time could not be set against the base's: {report.cost_inconclusive or report.inconclusive}"
        yield Finding(SLOWER, Severity.WARNING, message)
    elif limit is not None and cost is not None and cost.low > 1 + limit:
        message = f"a step takes at least {cost.low - 1:.0%} longer than at the base, and the limit is {limit * 100:g}%"
        yield Finding(SLOWER, Severity.ERROR, message, fix=Fix("Speed it up, or raise `against.max_cost`."))
