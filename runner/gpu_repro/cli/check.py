"""`gpu-repro check`: run the script several times, and write and print the report."""

import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from gpu_repro.cli.arguments import DEFAULT_OUT, add_gpus_argument, add_spec_arguments, spec_words
from gpu_repro.cli.select_specs import select
from gpu_repro.errors import UserError
from gpu_repro.execute.backends import BACKENDS
from gpu_repro.execute.workspace.project_copy import project_root
from gpu_repro.model.report import Shard
from gpu_repro.pipeline.run_check import Options, run_check
from gpu_repro.pipeline.several_specs import check_several
from gpu_repro.plan import shards
from gpu_repro.plan.spec_files import check_name
from gpu_repro.report import output_folder
from gpu_repro.report.build import unchecked
from gpu_repro.report.render.terminal import print_report
from gpu_repro.util.progress import PipeSafeConsole
from gpu_repro.util.text import printable
from gpu_repro.util.verbose import log_to_stderr

SUMMARY = "Run the script several times and compare the runs."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"folder for the results (default: {DEFAULT_OUT})")
    parser.add_argument(
        "--backend",
        choices=list(BACKENDS),
        help="default: container if the spec's `environment` names something to run in",
    )
    parser.add_argument(
        "--against", type=_ref, metavar="REF", help="also run this commit, and say whether the numbers changed"
    )
    parser.add_argument(
        "--changed-since", type=_ref, metavar="REF", help="skip the specs whose `paths` are as they were at this commit"
    )
    parser.add_argument("--shard", type=_shard, metavar="I/N", help="check only the I-th of N even shares of the cases")
    add_gpus_argument(parser)
    parser.add_argument("--no-overlap", action="store_true", help="start one run at a time")
    parser.add_argument("--verbose", action="store_true", help="say what each run is started with, and why")
    parser.add_argument("--keep", action="store_true", help="keep each run's copy of the project, and say where")


def run(args: argparse.Namespace) -> int:
    out = args.out or DEFAULT_OUT
    # The report says how to repeat the check, and --out means nothing on another machine.
    command = shlex.join(["gpu-repro", *shards.without_option(args.words, "--out")])
    options = Options(out, args.gpus, command, args.backend, args.against, None, args.keep, not args.no_overlap)
    try:
        selection = select(args)
    except UserError as error:
        if args.out or output_folder.is_ours(out):  # an older pass must not stand in for this check
            report = unchecked(error, check_name(spec_words(args)), command)
            with output_folder.claim(out):
                output_folder.write_report(replace(report, shard=args.shard), out)
        raise
    if args.verbose:
        log_to_stderr()
    with output_folder.claim(out, project_root(selection.only) if selection.only else None):
        if selection.only:
            options = replace(options, shard=selection.shard)
            report = run_check(selection.only, options, lambda so_far: output_folder.write_report(so_far, out))
        else:
            report = check_several(selection, options)
        print(file=sys.stderr)
        try:
            output_folder.write_report(report, out)
        finally:
            print_report(report, PipeSafeConsole(highlight=False))
    print(printable(f"\nReport and logs: {out}"), file=sys.stderr)
    return report.verdict.exit_code


def _ref(text: str) -> str:
    if not text.strip() or text.startswith("-"):  # an unset variable must not turn the comparison off
        raise argparse.ArgumentTypeError(f"expected a branch, a tag or a commit, got {text!r}")
    return text


def _shard(text: str) -> Shard:
    if not (shard := shards.parse_shard(text)):
        raise argparse.ArgumentTypeError(
            f"expected I/N with 1 <= I <= N <= {shards.MAX_SHARDS}, such as 2/4, got {text!r}"
        )
    return shard
