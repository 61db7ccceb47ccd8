"""Merge the reports of a check's shards into one."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.plan.shards import case_numbers, without_option
from gpu_repro.report.build import check_summary
from gpu_repro.util.text import some

Found = tuple[str, Report]  # with the name of its folder


def merge(found: Sequence[Found], unread: Sequence[Problem] = ()) -> Report:
    """Each case ran whole on one machine, so no bits are compared here. Any doubt about the set is an error."""
    if len(found) == 1 and not found[0][1].shard and not unread:
        return found[0][1]
    model = _model(found)
    faults, parts = list(unread), dict[int, Found]()
    for folder, report in found:
        if reason := _foreign(report, model):
            faults.append(
                Problem(f"{folder} is not a shard of this check: {reason}.", "Leave it out, or run it again.")
            )
        elif report.shard and report.shard.index in parts:
            twice = f"Shard {report.shard.index} is there twice: in {parts[report.shard.index][0]} and in {folder}."
            faults.append(Problem(twice, "Name each shard once."))
        elif report.shard:
            parts[report.shard.index] = (folder, report)
    faults += _missing(model, parts)
    reports = [parts[index][1] for index in sorted(parts)]
    cases = [_with_log_place(case, index) for index, (_, report) in parts.items() for case in report.cases]
    cases.sort(key=lambda case: case.number or 0)
    verdicts = [case.verdict for case in cases] + [Verdict.ERROR] * (
        (model.shard.cases if model.shard else 0) - len(cases)
    )
    verdict = (
        Verdict.ERROR if faults or not cases else Verdict.overall([*verdicts, *(report.verdict for report in reports)])
    )
    counted = check_summary(cases, verdicts, model.seeding)
    is_plain = verdict == Verdict.PASS or (not faults and set(verdicts) != {Verdict.PASS})
    return replace(
        model,
        verdict=verdict,
        summary=counted
        if is_plain
        else f"The shards do not add up to one whole check. {counted if cases else ''}".strip(),
        command=_whole_command(model.command),
        cases=tuple(cases),
        problems=(*faults, *_problems(parts)),
        shard=None,
    )


def _with_log_place(case: CaseReport, index: int) -> CaseReport:
    """Add to each of a case's problems where its logs are, as a merged folder holds none."""
    place = f"The logs stay with shard {index}."
    problems = tuple(replace(problem, advice=f"{problem.advice} {place}".lstrip()) for problem in case.problems)
    return replace(case, problems=problems)


def _identity(report: Report) -> dict[str, object]:
    """A shard that could not even read the spec knows no more than its place."""
    shard = report.shard
    if shard is None or shard.plan is None:
        return {"number of shards": shard and shard.count}
    return {
        "name": report.name,
        "commit": report.commit,
        "version of gpu-repro": report.tool_version,
        "number of shards": shard.count,
        "spec, options or uncommitted changes": (shard.plan, shard.cases),
    }


def _model(found: Sequence[Found]) -> Report:
    """The check that most of them belong to."""
    votes = Counter(tuple(_identity(report).values()) for _, report in found)
    reports = (report for _, report in found)
    return max(reports, key=lambda r: (bool(r.shard), len(_identity(r)), votes[tuple(_identity(r).values())]))


def _foreign(report: Report, model: Report) -> str | None:
    if report.shard is None:
        return "it was made without --shard"
    expected = _identity(model)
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


def _missing(model: Report, parts: dict[int, Found]) -> Iterator[Problem]:
    count = model.shard.count if model.shard else 0
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in parts]:
        lead = f"Shard {absent[0]} is" if len(absent) == 1 else f"Shards {some(absent, 8)} are"
        yield Problem(f"{lead} missing.", "Name the folder of every shard. If one left none, see the log of its job.")


def _problems(parts: dict[int, Found]) -> Iterator[Problem]:
    """Once each, with the shards that had it."""
    had: dict[Problem, list[str]] = {}
    for index, (_, report) in sorted(parts.items()):
        for problem in report.problems:
            had.setdefault(problem, []).append(str(index))
    for problem, indices in had.items():
        yield replace(problem, message=f"Shard{'s' * (len(indices) > 1)} {some(indices, 8)}: {problem.message}")


def _whole_command(command: str) -> str:
    try:
        return shlex.join(without_option(shlex.split(command), "--shard"))
    except ValueError:
        return command
