"""Arguments in, an exit code out: 0 pass, 1 fail, 2 could not check."""

import argparse
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from gpu_repro import __version__, output
from gpu_repro.check import Options, check, unchecked
from gpu_repro.errors import UserError
from gpu_repro.plan import cases_of, runs_of
from gpu_repro.report.model import ERROR, EXIT_CODES
from gpu_repro.report.terminal import print_report
from gpu_repro.report.text import one_line, printable
from gpu_repro.report.wording import plural
from gpu_repro.spec.load import Overrides, load_spec, name_in
from gpu_repro.spec.model import Spec

DEFAULT_OUT = Path(".gpu-repro")
MAX_SEED = 2**32 - 1


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    args = parser.parse_args(words[:split])
    args.command, args.words = tuple(words[split + 1 :]), words
    if split < len(words) and not (args.command and "spec" in args):
        parser.error("`--` must be followed by a command, and only `check` and `plan` take one")
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    try:
        exit_code: int = args.run(args)
        return exit_code
    except UserError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
    except BrokenPipeError:  # whoever read our output has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:  # left alone it would exit with 1, which means "not reproducible"
        print(
            printable(f"{traceback.format_exc()}error: this is a bug in gpu-repro. Please report it."), file=sys.stderr
        )
    return EXIT_CODES[ERROR]


def _interrupt(number: int, frame: object) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM):  # a second signal must not cut the clean-up short
        signal.signal(kind, signal.SIG_IGN)
    raise KeyboardInterrupt


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-repro",
        description="Check whether an unmodified training script gives the same result twice.",
        epilog="Exit codes: 0 pass, 1 fail, 2 could not check.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gpu-repro {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, run: Callable[[argparse.Namespace], int], job: str, usage: str | None = None
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=job, description=job, usage=usage, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    usage = "%(prog)s [SPEC] [options] [-- COMMAND...]"
    checking = add("check", _check, "Run the script several times and compare the runs.", usage)
    _add_spec_arguments(checking)
    checking.add_argument("--out", type=Path, metavar="DIR", help=f"folder for the results (default: {DEFAULT_OUT})")
    checking.add_argument(
        "--gpus", metavar="LIST", help="cards to use, such as 0,1 or all; the script must then use one"
    )
    _add_spec_arguments(add("plan", _plan, "Validate the spec and list the runs, without starting any.", usage))
    commenting = add("comment", _comment, "Post or update the pull-request comment, from the GITHUB_* variables.")
    commenting.add_argument("folder", type=Path, metavar="DIR", help="the output folder of a check")
    return parser


def _add_spec_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spec", nargs="?", type=Path, metavar="SPEC", help="default: gpu-repro.yml; a COMMAND needs none"
    )
    parser.add_argument("--steps", type=_at_least(1), metavar="N", help="stop the script after N steps")
    parser.add_argument("--seeds", type=_seeds, nargs="+", metavar="LIST", help="seeds to check, such as 1,2,3")
    parser.add_argument("--repeats", type=_at_least(2), metavar="N", help="runs for each seed and mode")
    parser.add_argument("--data", action="append", default=[], metavar="PATH", help="share PATH instead of copying it")


def _at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return parse


def _seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) <= MAX_SEED for part in parts):
        raise argparse.ArgumentTypeError(f"expected numbers from 0 to {MAX_SEED}, such as 1,2,3, got {text!r}")
    return [int(part) for part in parts]


def _load(args: argparse.Namespace) -> Spec:
    if args.spec is not None and args.spec.suffix == ".py":
        raise UserError(f"{args.spec} is a script, not a spec.", f"Try: gpu-repro check -- python {args.spec}")
    seeds = tuple(dict.fromkeys(seed for group in args.seeds for seed in group)) if args.seeds else None
    return load_spec(args.spec, Overrides(args.command, args.steps, seeds, args.repeats, tuple(args.data)))


def _check(args: argparse.Namespace) -> int:
    out, command = args.out or DEFAULT_OUT, _repeat_command(args)
    try:
        spec = _load(args)
    except UserError as error:
        if args.out or output.is_ours(out):  # an older pass must not stand in for this check
            with output.claim(out):
                output.write_report(unchecked(error, name_in(args.spec), command), out)
        raise
    with output.claim(out):
        report = check(spec, Options(out, args.gpus, command))
        print(file=sys.stderr)
        try:
            output.write_report(report, out)
        finally:
            print_report(report, Console(highlight=False))
    print(printable(f"\nReport and logs: {out}"), file=sys.stderr)
    return EXIT_CODES[report.verdict]


def _repeat_command(args: argparse.Namespace) -> str:
    """The command line without --out, which means nothing on another machine."""
    own = args.words[: len(args.words) - len(args.command)]
    kept = [w for before, w in zip(["", *own], own, strict=False) if "--out" not in (before, w.partition("=")[0])]
    return shlex.join(["gpu-repro", *kept, *args.command])


def _plan(args: argparse.Namespace) -> int:
    spec = _load(args)
    cases = {case.name: (case, runs_of(spec, case)) for case in cases_of(spec)}
    count = sum(len(runs) for _, runs in cases.values())
    print(f"{one_line(spec.name)}: {plural(len(cases), 'case')}, {count} runs. Follow-up runs come on top.")
    for name, (case, runs) in cases.items():
        print(f"\ncase {one_line(name)}")
        for run in runs:
            argv = spec.command.argv({**case.values, "seed": str(run.seed), "out": "{out}"})
            line = shlex.join(["python", *argv] if spec.is_script else argv)
            print(f"  {run.mode:13}  seed {run.seed}  {run.purpose}  {one_line(line)}")
    return 0


def _comment(args: argparse.Namespace) -> int:
    from gpu_repro.github.comment import post_comment  # `requests` is slow to import
    from gpu_repro.report.serial import read_report

    print(printable(post_comment(read_report(args.folder), os.environ)))
    return 0
