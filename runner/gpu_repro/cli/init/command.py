"""The arguments and the output of `gpu-repro init`."""

import argparse
from pathlib import Path

from gpu_repro.cli.init.write_files import init_project
from gpu_repro.util.text import printable

SUMMARY = "Write a spec and a workflow for the project in this folder."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-- COMMAND...]"
    parser.set_defaults(takes_command=True)


def run(args: argparse.Namespace) -> int:
    for line in init_project(Path.cwd(), args.command):
        print(printable(line))
    return 0
