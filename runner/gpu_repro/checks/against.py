"""`--against REF`: did this change move the numbers, or the step time?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.compare.agreement import RunsAgreement, agreement_of
from gpu_repro.compare.logs import compare_logs
from gpu_repro.compare.metric_gaps import last_values
from gpu_repro.compare.policy import Policy
from gpu_repro.compare.seed_noise import change_between
from gpu_repro.compare.speed import measure
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import BaseReport, Cost, MetricChange
from gpu_repro.plan.request import BaseCommit
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.events import CheckoutRead, InstalledCopyImported, OutsideFileRead, RecentFileRead
from gpu_repro.recording.run_folder import Recording, by_seed, events_in
from gpu_repro.spec.model import Spec
from gpu_repro.util.text import some

HEAD, BASE = "head", "base"


class AgainstBase(Check):
    def applies(self, case: CaseContext) -> bool:
        return case.request.base is not None

    def run(self, case: CaseContext) -> Outcome:
        spec, base = case.spec, case.request.base
        assert base is not None
        report = _run_and_compare(case, base)
        problems = []
        # A head that does not agree with itself fails already, which outranks not knowing.
        head_agrees = case.compared.agreements[spec.require].level.agrees
        if spec.base_require and report.agreement == Agreement.INCONCLUSIVE and head_agrees:
            message = f"`against.require` could not be checked: {report.inconclusive}."
            problems.append(Problem(message, "To go on without the comparison, leave out --against."))
        return Outcome(list(_findings(spec, report)), problems, CaseFields(base=report))


def _run_and_compare(case: CaseContext, base: BaseCommit) -> BaseReport:
    """Compare the deterministic runs of both commits by value, and their runs as written by speed."""
    spec, head_agreement = case.spec, case.compared.agreements[Mode.DETERMINISTIC]
    report = BaseReport(base.ref, base.commit, Agreement.INCONCLUSIVE, untested=_untested(base, ()))
    if base.unusable or not head_agreement.level.agrees:
        return replace(report, inconclusive=base.unusable or "this commit's deterministic runs do not agree")

    recordings = _run_base(case)
    old = [recording for recording in recordings if recording.run.mode == Mode.DETERMINISTIC]
    if reason := _why_unusable(agreement_of(spec, old), old):
        return replace(report, inconclusive=reason)
    cost, untimed = _speed([recording for recording in recordings if recording.run.mode == Mode.AS_WRITTEN], spec)
    report = replace(report, cost=cost, cost_inconclusive=untimed, untested=_untested(base, old))
    return _judged(spec, report, old, case.compared.runs[Mode.DETERMINISTIC], list(head_agreement.metrics))


def _run_base(case: CaseContext) -> list[Recording]:
    """Repeat the head's deterministic runs at the base, and time both commits with the first seed."""
    recordings: list[Recording] = []
    for seed, repeats in by_seed(case.compared.runs[Mode.DETERMINISTIC]).items():
        runs = [replace(recording.run, base=True, purpose="the base", timed=False) for recording in repeats]
        if seed == case.spec.seeds[0]:
            runs += _timed_runs(case.compared.runs[Mode.AS_WRITTEN], seed)
        recordings += case.execute(runs)
        if not all(recording.ok for recording in recordings if recording.run.mode == Mode.DETERMINISTIC):
            break
    return recordings


def _timed_runs(as_written: Sequence[Recording], seed: int) -> list[Run]:
    """Plan runs of both commits as written. The head runs again, so that the two can take turns."""
    if not all(recording.ok and recording.has_steps for recording in as_written):
        return []
    runs: list[Run] = []
    for number, recording in enumerate(by_seed(as_written)[seed]):
        head = replace(recording.run, purpose="beside the base")
        base = replace(recording.run, purpose="the base", base=True)
        runs += [base, head] if number % 2 else [head, base]
    return runs


def _speed(timed: Sequence[Recording], spec: Spec) -> tuple[Cost | None, str | None]:
    """Return the head's step time over the base's, or why that is not known."""
    if not timed:
        return None, "no steps were timed"
    sides = {
        HEAD: [recording for recording in timed if not recording.run.base],
        BASE: [recording for recording in timed if recording.run.base],
    }
    return measure(sides, spec.warmup).cost(HEAD, BASE, spec.base_max_cost)


def _why_unusable(agreement: RunsAgreement, old: Sequence[Recording]) -> str | None:
    """Say why the base's runs cannot stand for the base, if they cannot."""
    if agreement.problems:
        failed = next((recording for recording in old if not recording.ok), old[0])
        cause = agreement.problems[0].message.removesuffix(".")
        return f"the base did not run under today's spec ({failed.folder}/log.txt). {cause}"
    if not agreement.level.agrees:
        return f"the base's own runs differ, in {agreement.first_difference}"
    if installed := events_in(old, InstalledCopyImported):
        return f"both sides import an installed copy of {installed[0].file}; install the project with `pip install -e`"
    if read := events_in(old, CheckoutRead):
        return f"the base read the changed {read[0].file} from the checkout; use a path that is relative to the project"
    return None


def _untested(base: BaseCommit, old: Sequence[Recording]) -> str | None:
    """Name the parts of the change that both sides shared, and that the comparison so says nothing about."""
    recent = {event.file for event in events_in(old, RecentFileRead)}
    outside = {event.path for event in events_in(old, OutsideFileRead)}
    shared = {
        "not in git, newer than the base, and read by both sides": recent,
        "outside the project, written during this check, and read by the base": outside,
    }
    reasons = [f"any part of the change in {some(sorted(paths))} ({why})" for why, paths in shared.items() if paths]
    return "; ".join([*base.untested, *reasons]) or None


def _judged(
    spec: Spec, report: BaseReport, old: Sequence[Recording], new: Sequence[Recording], metric_names: list[str]
) -> BaseReport:
    """Complete the report with where the two commits' results first differ, and by how much."""
    policy = Policy(spec.ignore, across_commits=True)
    one_of_each = [repeats[0] for side in (old, new) for repeats in by_seed(side).values()]
    between = agreement_of(spec, one_of_each, policy)
    own = [agreement_of(spec, side) for side in (old, new)]
    # What differs between the runs of one commit, such as a timing, says nothing about the change.
    varying = {item.what for side in own for item in side.not_compared}
    uncounted = [item.what for item in between.not_compared]
    if between.level == Agreement.BITWISE:
        varying |= {item.what for item in compare_logs(*by_seed(new)[old[0].run.seed], policy=policy)}
        uncounted += [item.what for item in compare_logs(old[0], new[0], policy=policy)]
    listed = some([what for what in dict.fromkeys(uncounted) if what not in varying]) or None
    if between.level == Agreement.BITWISE:
        return replace(report, agreement=Agreement.BITWISE, uncounted=listed)
    if between.level == Agreement.ERROR:
        return replace(report, inconclusive=between.problems[0].message.removesuffix("."))
    if between.level == Agreement.DIVERGED and any(side.level != Agreement.BITWISE for side in own):
        return replace(report, inconclusive="the sides differ, but neither repeats itself in every bit")
    return replace(
        report,
        agreement=between.level,
        first_step=between.first_step,
        first_difference=between.first_difference,
        metrics={name: change for name in metric_names if (change := _metric_change(name, old, new))},
        uncounted=listed if between.level.agrees else None,
    )


def _metric_change(name: str, old: Sequence[Recording], new: Sequence[Recording]) -> MetricChange | None:
    base, head = ([repeats[0] for repeats in last_values(name, side)] for side in (old, new))
    return change_between(base, head)


def _findings(spec: Spec, report: BaseReport) -> Iterator[Finding]:
    """Hold the comparison against the limits under the spec's `against`."""
    if spec.base_require and report.agreement not in (Agreement.BITWISE, spec.base_require, Agreement.INCONCLUSIVE):
        message = f"the change moves {report.first_difference}, and `against.require` is {spec.base_require}"
        yield Finding(Code.BASE_DIFFERS, Severity.ERROR, message, fix=Fix(Code.BASE_DIFFERS.remedy))
    limit, cost = spec.base_max_cost, report.cost
    if limit is None:
        return
    if cost is None:
        message = f"step time could not be set against the base's: {report.cost_inconclusive or report.inconclusive}"
        yield Finding(Code.BASE_SLOWER, Severity.WARNING, message)
    elif cost.low > 1 + limit:
        message = f"a step takes at least {cost.low - 1:.0%} longer than at the base, and the limit is {limit * 100:g}%"
        yield Finding(Code.BASE_SLOWER, Severity.ERROR, message, fix=Fix(Code.BASE_SLOWER.remedy))
