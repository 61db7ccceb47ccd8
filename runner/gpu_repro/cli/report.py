"""`gpu-repro report`: render a stored report again, or merge the reports of shards."""

import argparse
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.model.finding import Problem
from gpu_repro.report import output_folder
from gpu_repro.report.json_file import read_report
from gpu_repro.report.merge_shards import merge
from gpu_repro.report.render.terminal import print_report
from gpu_repro.util.progress import PipeSafeConsole

SUMMARY = "Render stored results again. Several folders are shards to merge."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="the output folder of a check")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write the report's files there")


def run(args: argparse.Namespace) -> int:
    found, unread = [], []
    for folder in args.folders:
        try:
            found.append((str(folder), read_report(folder)))
        except UserError as error:
            unread.append(error)
    in_place = args.out and args.out.resolve() in [folder.resolve() for folder in args.folders]
    if not found:
        if args.out and not in_place and output_folder.is_ours(args.out):
            with output_folder.claim(args.out):  # this clears it: an older pass must not stand in for this one
                pass
        raise unread[0]
    if in_place and (len(args.folders) > 1 or found[0][1].shard):
        raise UserError(f"{args.out} holds a shard, which the merged report would replace.", "Choose another --out.")
    report = merge(found, [Problem(error.cause, error.advice) for error in unread])
    if in_place:
        output_folder.write_renderings(report, args.out)
    elif args.out:
        with output_folder.claim(args.out, output_folder.checked_project(args.folders[0])):
            output_folder.write_report(report, args.out)
            output_folder.write_spec_reports(report, args.out, args.folders[0])
    print_report(report, PipeSafeConsole(highlight=False))
    return report.verdict.exit_code
