"""Merge the reports of a check's shards into one."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.plan.shards import case_numbers, without_option
from gpu_repro.report.build import check_summary, unchecked
from gpu_repro.report.combine_specs import combined
from gpu_repro.util.text import some

ShardReport = tuple[str, Report]  # the name of a folder, and the report in it
INCOMPLETE = "The shards do not add up to one whole check."


def merge(found: Sequence[ShardReport], unread: Sequence[Problem] = ()) -> Report:
    """Join the shards' reports into the report of the whole check.

    `unread` has a problem for each folder whose report could not be read.

    Each case ran whole on one machine, so no bits are compared here. A missing, repeated or foreign shard makes the
    verdict an error.
    """
    if len(found) == 1 and not found[0][1].shard and not unread:
        return found[0][1]
    reference = _reference_report(found)
    shards, rejected = _sort_out(found, reference)
    faults = [*unread, *rejected, *_missing_shards(reference, shards)]
    if reference.specs:
        return _merge_specs(reference, shards, faults)
    cases = [_with_log_location(case, index) for index, (_, report) in shards.items() for case in report.cases]
    cases.sort(key=lambda case: case.number or 0)
    expected = reference.shard.cases if reference.shard else 0
    verdicts = [case.verdict for case in cases] + [Verdict.ERROR] * (expected - len(cases))

    if faults or not cases:
        verdict = Verdict.ERROR
    else:
        verdict = Verdict.overall([*verdicts, *(report.verdict for _, report in shards.values())])
    summary = check_summary(cases, verdicts, reference.seeding)
    cases_explain_verdict = verdict == Verdict.PASS or (not faults and set(verdicts) != {Verdict.PASS})
    if not cases_explain_verdict:
        summary = f"{INCOMPLETE} {summary if cases else ''}".strip()
    return replace(
        reference,
        verdict=verdict,
        summary=summary,
        command=_without_shard_option(reference.command),
        cases=tuple(cases),
        problems=(*faults, *_problems_of_shards(shards)),
        shard=None,
    )


def _merge_specs(reference: Report, shards: dict[int, ShardReport], faults: Sequence[Problem]) -> Report:
    """Join the shards of a check of several specs, spec by spec."""
    command, specs = _without_shard_option(reference.command), []
    for spec in reference.specs:
        entries = [(folder, one) for folder, report in shards.values() for one in report.specs if one.path == spec.path]
        if found := [(folder, one.report) for folder, one in entries if one.report]:
            specs.append(replace(spec, skipped=False, report=merge(found)))
        elif entries and all(one.skipped for _, one in entries):
            specs.append(spec)
        else:
            error = UserError("No shard checked this spec.", "Run the shards again.")
            specs.append(replace(spec, skipped=False, report=unchecked(error, spec.name, command)))
    report = combined(reference.name, command, specs)
    if problems := (*faults, *_problems_of_shards(shards)):
        return replace(report, verdict=Verdict.ERROR, summary=f"{INCOMPLETE} {report.summary}", problems=problems)
    return report


def _sort_out(found: Sequence[ShardReport], reference: Report) -> tuple[dict[int, ShardReport], list[Problem]]:
    """Return the shards of the reference's check by their index, and a problem for each foreign or repeated one."""
    shards: dict[int, ShardReport] = {}
    rejected = []
    for folder, report in found:
        if reason := _why_foreign(report, reference):
            message = f"{folder} is not a shard of this check: {reason}."
            rejected.append(Problem(message, "Leave it out, or run it again."))
        elif report.shard and report.shard.index in shards:
            message = f"Shard {report.shard.index} is there twice: in {shards[report.shard.index][0]} and in {folder}."
            rejected.append(Problem(message, "Name each shard once."))
        elif report.shard:
            shards[report.shard.index] = (folder, report)
    return shards, rejected


def _with_log_location(case: CaseReport, index: int) -> CaseReport:
    """Add to each of a case's problems where its logs are, as a merged folder holds none."""
    place = f"The logs stay with shard {index}."
    problems = tuple(replace(problem, advice=f"{problem.advice} {place}".lstrip()) for problem in case.problems)
    return replace(case, problems=problems)


def _identity(report: Report) -> dict[str, object]:
    """Return what all shards of one check have in common, by the name that a message gives it.

    A shard that could not even read the spec knows only the number of shards.
    """
    shard = report.shard
    if shard is None or shard.plan is None:
        return {"number of shards": shard.count if shard else None}
    return {
        "name": report.name,
        "commit": None if report.specs else report.commit,  # a shard may have run none of several specs
        "version of gpu-repro": report.tool_version,
        "number of shards": shard.count,
        "spec, options or uncommitted changes": (shard.plan, shard.cases),
    }


def _reference_report(found: Sequence[ShardReport]) -> Report:
    """Return a report of the check that most shards belong to. Those that got as far as a plan go first."""
    votes = Counter(tuple(_identity(report).values()) for _, report in found)

    def rank(report: Report) -> tuple[bool, int, int]:
        identity = _identity(report)
        return report.shard is not None, len(identity), votes[tuple(identity.values())]

    return max((report for _, report in found), key=rank)


def _why_foreign(report: Report, reference: Report) -> str | None:
    """Say why a report is not a shard of the reference's check, or return None if it is one."""
    if report.shard is None:
        return "it was made without --shard"
    expected = _identity(reference)
    if other := next((what for what, value in _identity(report).items() if value != expected.get(what)), None):
        return f"it differs in its {other}"
    share, numbers = case_numbers(report.shard), [case.number or 0 for case in report.cases]
    if (
        report.shard.index > report.shard.count
        or len(set(numbers)) < len(numbers)
        or any(n not in share for n in numbers)
    ):
        return "it holds cases that are not its own"
    return None


def _missing_shards(reference: Report, shards: dict[int, ShardReport]) -> Iterator[Problem]:
    """Yield a problem that names the shards without a report, if there are any."""
    count = reference.shard.count if reference.shard else 0
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in shards]:
        lead = f"Shard {absent[0]} is" if len(absent) == 1 else f"Shards {some(absent, 8)} are"
        yield Problem(f"{lead} missing.", "Name the folder of every shard. If one left none, see the log of its job.")


def _problems_of_shards(shards: dict[int, ShardReport]) -> Iterator[Problem]:
    """Yield each problem that ended a shard early, once, with the shards that had it."""
    had: dict[Problem, list[str]] = {}
    for index, (_, report) in sorted(shards.items()):
        for problem in report.problems:
            had.setdefault(problem, []).append(str(index))
    for problem, indices in had.items():
        noun = "Shards" if len(indices) > 1 else "Shard"
        yield replace(problem, message=f"{noun} {some(indices, 8)}: {problem.message}")


def _without_shard_option(command: str) -> str:
    """Turn a shard's command into the one that repeats the whole check."""
    try:
        return shlex.join(without_option(shlex.split(command), "--shard"))
    except ValueError:
        return command
