"""`gpu-repro comment`: post a stored report on the pull request."""

import argparse
import os
from pathlib import Path

from gpu_repro.report.json_file import read_report
from gpu_repro.util.text import printable

SUMMARY = "Post or update the pull-request comment, from the GITHUB_* variables."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the output folder of a check")


def run(args: argparse.Namespace) -> int:
    from gpu_repro.github.comment import post_comment  # `requests` is slow to import

    print(printable(post_comment(read_report(args.folder), os.environ)))
    return 0
