"""Split the cases of a check over several machines, and put their reports together again."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.analysis.verdict import overall_verdict
from gpu_repro.assemble import summary_of
from gpu_repro.errors import UserError
from gpu_repro.git import git
from gpu_repro.report.model import ERROR, PASS, CaseReport, Problem, Report, Shard
from gpu_repro.report.wording import plural, some
from gpu_repro.spec.load import Overrides
from gpu_repro.spec.model import Spec

MAX_SHARDS = 256  # GitHub's limit on the jobs of a matrix

Found = tuple[str, Report]  # with the name of its folder


def parse_shard(text: str) -> Shard | None:
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text.strip())
    return Shard(int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS else None


def job_matrix(spec: Spec, most: int) -> dict[str, list[str]]:
    count = min(most, len(spec.cases), MAX_SHARDS)
    return {"shard": [f"{index}/{count}" for index in range(1, count + 1)]}


def planned(shard: Shard, spec: Spec, overrides: Overrides, against: str | None) -> Shard:
    """Adds what shows that two shards belong to one check. No path goes into it: those differ between runners."""
    if shard.count > len(spec.cases):
        raise UserError(
            f"The spec has {plural(len(spec.cases), 'case')}, too few for {shard.count} shards.",
            f"`gpu-repro plan --shards {shard.count}` lists the shards to use.",
        )
    text = spec.path.read_bytes() if spec.path and spec.path.is_file() else None
    edits = git(spec.workdir, "diff-index", "--patch", "--full-index", "HEAD", "--")
    base = against and (git(spec.workdir, "rev-parse", "--verify", f"{against}^{{commit}}") or against)
    asked = ascii((text, [dict(values) for values in spec.cases], replace(overrides, data=()), edits, base))
    return replace(shard, cases=len(spec.cases), plan=hashlib.sha256(asked.encode()).hexdigest()[:16])


def case_numbers(shard: Shard) -> range:
    """Dealt out in turn, because neighbours in a matrix tend to take equally long."""
    return range(shard.index, shard.cases + 1, shard.count)


def as_shard(report: Report, shard: Shard) -> Report:
    return replace(report, shard=shard, summary=f"Shard {shard.index} of {shard.count} only. {report.summary}")


def without_option(words: Sequence[str], option: str) -> list[str]:
    """What follows `--` is the user's command, and stays."""
    own = words[: words.index("--")] if "--" in words else words
    kept = [w for before, w in zip(["", *own], own, strict=False) if option not in (before, w.partition("=")[0])]
    return [*kept, *words[len(own) :]]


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
    verdicts = [case.verdict for case in cases] + [ERROR] * ((model.shard.cases if model.shard else 0) - len(cases))
    verdict = ERROR if faults or not cases else overall_verdict([*verdicts, *(report.verdict for report in reports)])
    counted = summary_of(cases, verdicts, model.seeding)
    is_plain = verdict == PASS or (not faults and set(verdicts) != {PASS})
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
    def placed(problem: Problem) -> Problem:
        place = f" The logs stay with shard {index}." if "runs/" in problem.advice else ""
        return replace(problem, advice=problem.advice + place)

    return replace(case, problems=tuple(map(placed, case.problems)))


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
