"""`gpu-repro plan`: validate the spec and list the runs, or the shards for a job matrix."""

import argparse
import json
import shlex

from gpu_repro.cli.arguments import add_spec_arguments, at_least, spec_at, spec_in, spec_words, validate_spec_words
from gpu_repro.plan.runs import cases_of, runs_of
from gpu_repro.plan.shards import job_matrix
from gpu_repro.plan.spec_files import are_several, spec_files
from gpu_repro.spec.model import Spec
from gpu_repro.util.text import one_line, plural

SUMMARY = "Validate the spec and list the runs, without starting any."
EXTRA_RUNS = "Follow-up runs come on top, and on a GPU those of lean mode."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec_arguments(parser)
    parser.add_argument(
        "--shards", type=at_least(1), metavar="N", help="print a GitHub Actions job matrix of at most N shards instead"
    )


def run(args: argparse.Namespace) -> int:
    validate_spec_words(args)
    words = spec_words(args)
    specs = [spec_at(path, args) for path in spec_files(words)] if are_several(words) else [spec_in(args)]
    if args.shards:
        print(json.dumps(job_matrix(specs, args.shards)))
        return 0
    for place, spec in enumerate(specs):
        if place:
            print()
        _print_runs(spec)
    return 0


def _print_runs(spec: Spec) -> None:
    planned = [(case, runs_of(spec, case)) for case in cases_of(spec)]
    count = sum(len(runs) for _, runs in planned)
    print(f"{one_line(spec.name)}: {plural(len(planned), 'case')}, {count} runs. {EXTRA_RUNS}")
    for case, runs in planned:
        print(f"\ncase {one_line(case.name)}")
        for one in runs:
            argv = spec.command.argv({**case.values, "seed": str(one.seed), "out": "{out}"})
            line = shlex.join(["python", *argv] if spec.is_script else argv)
            print(f"  {one.mode:13}  seed {one.seed}  {one.purpose}  {one_line(line)}")
