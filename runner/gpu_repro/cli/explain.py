"""`gpu-repro explain`: print what a finding's code means."""

import argparse
import textwrap

from gpu_repro.checks.explanations import explanations
from gpu_repro.errors import UserError, suggest
from gpu_repro.model.codes import CODES
from gpu_repro.util.text import one_line

SUMMARY = "Explain a finding."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE")


def run(args: argparse.Namespace) -> int:
    name = args.code.strip().lower()
    if name not in CODES:
        raise UserError(f"'{one_line(args.code)}' is not a finding's code.", suggest(name, CODES))
    print("\n\n".join([name, *(textwrap.fill(paragraph, 88) for paragraph in explanations()[name].paragraphs())]))
    return 0
