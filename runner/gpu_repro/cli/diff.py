"""`gpu-repro diff`: say where two recordings, or two checkpoints, first differ."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from gpu_repro.diff.answer import Answer
from gpu_repro.diff.checkpoints import WHAT_IT_TAKES, diff_checkpoints
from gpu_repro.diff.real_runs import diff_real_runs
from gpu_repro.errors import UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.recording.real_run import FILE, read_real_run
from gpu_repro.util.text import one_line

SUMMARY = "Say where two recordings, or two checkpoints, first differ."
LABELS = {Verdict.PASS: "SAME", Verdict.FAIL: "DIFFERENT", Verdict.ERROR: "UNKNOWN"}
MOST_LISTED = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 same, 1 different, 2 could not tell."
    parser.add_argument("one", type=Path, metavar="A", help="a folder from `exec --record`, or a checkpoint")
    parser.add_argument("other", type=Path, metavar="B", help="another of the same kind")


def run(args: argparse.Namespace) -> int:
    answer = _compare(args.one, args.other)
    print("\n".join(map(one_line, _lines(answer))))
    return answer.verdict.exit_code


def _compare(one: Path, other: Path) -> Answer:
    for path in (one, other):
        if not (path.is_dir() or path.is_file()):
            raise UserError(f"There is no file or folder {path}.", WHAT_IT_TAKES)
    if not any((path / FILE).exists() for path in (one, other)):
        return diff_checkpoints(one, other)
    for path in (one, other):
        if not (path / FILE).exists():
            raise UserError(f"{path} is no recording: it has no {FILE}.", WHAT_IT_TAKES)
    return diff_real_runs(read_real_run(one), read_real_run(other))


def _lines(answer: Answer) -> Iterator[str]:
    yield f"{LABELS[answer.verdict]}: {answer.sentences[0]}"
    yield from answer.sentences[1:]
    yield from (f"Not compared: {item.what} ({item.why})." for item in answer.not_compared[:MOST_LISTED])
    if answer.not_compared[MOST_LISTED:]:
        yield f"Not compared: {len(answer.not_compared) - MOST_LISTED} more."
    if answer.environments:
        ours, theirs = answer.environments
        names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
        yield "Their environments differ in:" if names else "Their environments are the same, as far as we record them."
        yield from (f"- {name}: {ours.get(name, 'none')} and {theirs.get(name, 'none')}" for name in names)
