"""`--against REF`: did this change move the numbers, or the step time?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.compare import undeclared
from gpu_repro.compare.agreement import RunsAgreement, agreement_of
from gpu_repro.compare.metric_gaps import last_values
from gpu_repro.compare.policy import Policy
from gpu_repro.compare.seed_noise import change_between
from gpu_repro.errors import Unfinished
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import BaseReport, MetricChange
from gpu_repro.plan.request import BaseCommit
from gpu_repro.plan.runs import BASE_PURPOSE, Run
from gpu_repro.probe.protocol.events import CheckoutRead, InstalledCopyImported, OutsideFileRead, RecentFileRead
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.run_folder import Recording, by_seed, events_in
from gpu_repro.spec.model import Spec
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting
from gpu_repro.timing.timings import Timings
from gpu_repro.util.text import some, some_files

HEAD, BASE = "head", "base"


class AgainstBase(Check):
    def applies(self, case: CaseContext) -> bool:
        return case.request.base is not None

    def run(self, case: CaseContext) -> Outcome:
        spec, base = case.spec, case.request.base
        assert base is not None
        report, unfinished = _run_and_compare(case, base)
        problems = []
        if unfinished and spec.base_max_cost is not None:
            message = f"`against.max_cost` could not be checked: {report.cost_inconclusive or report.inconclusive}."
            problems.append(Problem(message, "Run the check again, and let it end."))
        # A head that does not agree with itself fails already, which outranks not knowing.
        head_agrees = case.compared.agreements[spec.require].level.agrees
        if spec.base_require and report.agreement == Agreement.INCONCLUSIVE and head_agrees:
            message = f"`against.require` could not be checked: {report.inconclusive}."
            problems.append(Problem(message, "To go on without the comparison, leave out --against."))
        return Outcome(list(_findings(spec, report)), problems, CaseFields(base=report))


def _run_and_compare(case: CaseContext, base: BaseCommit) -> tuple[BaseReport, bool]:
    """Compare the deterministic runs of both commits by value, and their runs as written by speed.

    Also returns whether runs were wanted and not made.
    """
    spec, head_agreement = case.spec, case.compared.agreements[Mode.DETERMINISTIC]
    report = BaseReport(
        base.ref, base.commit, Agreement.INCONCLUSIVE, untested=_untested(base, ()), packages=base.packages
    )
    if base.unusable or not head_agreement.level.agrees:
        return replace(report, inconclusive=base.unusable or "this commit's deterministic runs do not agree"), False

    new = case.compared.runs[Mode.DETERMINISTIC]
    try:
        old, agreement = _run_base(case, new)
    except Unfinished as error:
        return replace(report, inconclusive=str(error)), True
    if reason := _why_unusable(agreement, old):
        return replace(report, inconclusive=reason), False
    timings = _time_both(case)
    cost, untimed = timings.cost(HEAD, BASE)
    report = replace(report, cost=cost, cost_inconclusive=untimed, untested=_untested(base, old))
    return _judged(spec, report, old, new, [agreement, head_agreement]), timings.unfinished


def _run_base(case: CaseContext, new: Sequence[Recording]) -> tuple[list[Recording], RunsAgreement]:
    """Run the base once for each seed. Only if that is unlike the head's runs must it show that it repeats itself."""
    spec, firsts = case.spec, [repeats[0] for repeats in by_seed(new).values()]
    old: list[Recording] = []
    for recording in firsts:
        old += case.execute([_at_base(recording)] if all(one.ok for one in old) else [])
    with_head = agreement_of(spec, [*old, *firsts], Policy(spec.ignore, sides_differ=True))
    if with_head.level == Agreement.BITWISE:
        return old, RunsAgreement(Agreement.BITWISE)
    for repeats in by_seed(new).values():
        old += case.execute(list(map(_at_base, repeats[1:])) if all(one.ok for one in old) else [])
    return old, agreement_of(spec, old)


def _at_base(recording: Recording) -> Run:
    return replace(recording.run, base=True, purpose=BASE_PURPOSE)


def _time_both(case: CaseContext) -> Timings:
    as_written = case.compared.runs[Mode.AS_WRITTEN]
    if not all(recording.ok and recording.has_steps for recording in as_written):
        return Timings(why_untimed="no steps were timed")
    timer = Timer(as_written[0], case.execute, case.spec.base_max_cost, earlier=case.recordings)
    sides = [Setting(BASE, Intervention(), base=True), Setting(HEAD, Intervention())]
    return timer.in_separate_processes(sides)


def _why_unusable(agreement: RunsAgreement, old: Sequence[Recording]) -> str | None:
    """Say why the base's runs cannot stand for the base, if they cannot."""
    if agreement.problems:
        failed = next((recording for recording in old if not recording.ok), old[0])
        cause = agreement.problems[0].message.removesuffix(".")
        return f"the base did not run under this commit's spec ({failed.folder}/log.txt). {cause}"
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
    reasons = [f"any part of the change in {some_files(paths)} ({why})" for why, paths in shared.items() if paths]
    return "; ".join([*base.untested, *reasons]) or None


def _judged(
    spec: Spec, report: BaseReport, old: Sequence[Recording], new: Sequence[Recording], own: Sequence[RunsAgreement]
) -> BaseReport:
    """Complete the report with where the two commits' results first differ, and by how much.

    `own` says how well the base and the head each agree with themselves.
    """
    policy = Policy(spec.ignore, sides_differ=True)
    one_of_each = [repeats[0] for side in (old, new) for repeats in by_seed(side).values()]
    between = agreement_of(spec, one_of_each, policy)
    # What differs between the runs of one commit, such as a timing, says nothing about the change.
    varying = {item.what for side in own for item in side.not_compared}
    uncounted = [item.what for item in between.not_compared]
    if between.level == Agreement.BITWISE:
        for seed, at_base in by_seed(old).items():
            uncounted += [item.what for item in undeclared.differences_from(at_base[0], by_seed(new)[seed], policy)]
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
        metrics={name: change for name in own[1].metrics if (change := _metric_change(name, old, new))},
        uncounted=listed if between.level.agrees else None,
    )


def _metric_change(name: str, old: Sequence[Recording], new: Sequence[Recording]) -> MetricChange | None:
    base, head = ([repeats[0] for repeats in last_values(name, side)] for side in (old, new))
    return change_between(base, head)


def _findings(spec: Spec, report: BaseReport) -> Iterator[Finding]:
    """Hold the comparison against the limits under the spec's `against`."""
    if spec.base_require and report.agreement not in (Agreement.BITWISE, spec.base_require, Agreement.INCONCLUSIVE):
        message = f"the change moves {report.first_difference}, and `against.require` is {spec.base_require}"
        yield Finding(Code.BASE_DIFFERS, Severity.ERROR, message, fix=Fix(BASE_DIFFERS.remedy))
    limit, cost = spec.base_max_cost, report.cost
    if limit is None:
        return
    if cost is None:
        message = f"step time could not be set against the base's: {report.cost_inconclusive or report.inconclusive}"
        yield Finding(Code.BASE_SLOWER, Severity.WARNING, message)
    elif cost.low > 1 + limit:
        message = f"a step takes at least {cost.low - 1:.0%} longer than at the base, and the limit is {limit * 100:g}%"
        yield Finding(Code.BASE_SLOWER, Severity.ERROR, message, fix=Fix(BASE_SLOWER.remedy))


BASE_DIFFERS = Explanation(
    Code.BASE_DIFFERS,
    "The runs differ from those of the base commit, and the spec's `against.require` does not permit that.",
    "The base runs in deterministic mode on the same GPU. Weights, losses, metrics and output files are compared.",
    "If the change is meant to move the numbers, leave out `--against` for it.",
)

BASE_SLOWER = Explanation(
    Code.BASE_SLOWER,
    "A step is slower than at the base commit by more than `against.max_cost`. An error only when the whole "
    "interval is above the limit; a warning when it could not be measured.",
    "Both commits run as written, one after the other on one GPU.",
    "Speed the step up, or raise `against.max_cost`.",
)
