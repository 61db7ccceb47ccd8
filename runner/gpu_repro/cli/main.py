"""Arguments in, an exit code out: 0 pass, 1 fail, 2 could not check."""

import argparse
import io
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_repro import __version__
from gpu_repro.cli import check
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.target import BACKENDS
from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import Shard
from gpu_repro.plan.shards import MAX_SHARDS, parse_shard
from gpu_repro.probe.protocol.settings import MAX_SEED
from gpu_repro.util.progress import silence
from gpu_repro.util.signals import interrupt_on_signals
from gpu_repro.util.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name in another script must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    args = parser.parse_args(words[:split])
    args.command, args.words = tuple(words[split + 1 :]), words
    if split < len(words) and not (args.command and ("steps" in args or "recipe" in args)):
        parser.error("`--` must be followed by a command, and only `check`, `plan` and `exec` take one")
    interrupt_on_signals()
    try:
        exit_code: int = args.run(args)
        return exit_code
    except UserError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
    except BrokenPipeError:  # whoever read our output has had enough
        silence(sys.stdout)
    except Exception:  # left alone it would exit with 1, which means "not reproducible"
        print(
            printable(f"{traceback.format_exc()}error: this is a bug in gpu-repro. Please report it."), file=sys.stderr
        )
    return Verdict.ERROR.exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-repro",
        description="Check whether an unmodified training script gives the same result twice.",
        epilog="Exit codes: 0 pass, 1 fail, 2 could not check.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gpu-repro {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, run: Callable[[argparse.Namespace], int], job: str, usage: str | None = None
    ) -> argparse.ArgumentParser:
        command = subparsers.add_parser(name, help=job, description=job, usage=usage, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    usage = "%(prog)s [SPEC] [options] [-- COMMAND...]"
    checking = add("check", check.run_check, "Run the script several times and compare the runs.", usage)
    _add_spec_arguments(checking)
    checking.add_argument(
        "--out", type=Path, metavar="DIR", help=f"folder for the results (default: {check.DEFAULT_OUT})"
    )
    checking.add_argument(
        "--backend", choices=BACKENDS, help="default: container if the spec's `environment` names something to run in"
    )
    checking.add_argument(
        "--against", type=_ref, metavar="REF", help="also run this commit, and say whether the numbers changed"
    )
    checking.add_argument(
        "--shard", type=_shard, metavar="I/N", help="check only the I-th of N even shares of the cases"
    )
    planning = add("plan", check.run_plan, "Validate the spec and list the runs, without starting any.", usage)
    _add_spec_arguments(planning)
    planning.add_argument(
        "--shards", type=_at_least(1), metavar="N", help="print a GitHub Actions job matrix of at most N shards instead"
    )
    reporting = add("report", check.run_report, "Render stored results again. Several folders are shards to merge.")
    reporting.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="the output folder of a check")
    reporting.add_argument("--out", type=Path, metavar="DIR", help="also write the report's files there")
    usage = "%(prog)s [--recipe FILE] -- COMMAND..."
    add("exec", check.run_exec, "Start real training with the determinism switches held.", usage).add_argument(
        "--recipe", type=Path, metavar="FILE", help="default: gpu-repro.recipe.json, or else the last check's recipe"
    )
    commenting = add(
        "comment", check.run_comment, "Post or update the pull-request comment, from the GITHUB_* variables."
    )
    commenting.add_argument("folder", type=Path, metavar="DIR", help="the output folder of a check")
    imaging = add("image", check.run_image, "Build the spec's environment and print its `docker run` line.")
    imaging.add_argument("spec", nargs="?", type=Path, metavar="SPEC", help="default: gpu-repro.yml")
    for command in (checking, imaging):
        command.add_argument(
            "--gpus", metavar="LIST", help="cards to use, such as 0,1, all or CDI names; the script must then use one"
        )
    add("explain", check.run_explain, "Explain a finding.").add_argument("code", metavar="CODE")
    add("init", check.run_init, "Write a spec and a workflow for the project in this folder.")
    add("doctor", check.run_doctor, "Say what this machine has and lacks.")
    return parser


def _add_spec_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spec", nargs="?", type=Path, metavar="SPEC", help="default: gpu-repro.yml; a COMMAND needs none"
    )
    parser.add_argument("--steps", type=_at_least(1), metavar="N", help="stop the script after N steps")
    parser.add_argument("--seeds", type=_seeds, nargs="+", metavar="LIST", help="seeds to check, such as 1,2,3")
    parser.add_argument("--repeats", type=_at_least(2), metavar="N", help="runs for each seed and mode")
    parser.add_argument("--data", action="append", default=[], metavar="PATH", help="share PATH instead of copying it")
    parser.add_argument("--switches", action="store_true", help="also price each switch alone, and list the slow ops")


def _at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return parse


def _ref(text: str) -> str:
    if not text.strip() or text.startswith("-"):  # an unset variable must not turn the comparison off
        raise argparse.ArgumentTypeError(f"expected a branch, a tag or a commit, got {text!r}")
    return text


def _shard(text: str) -> Shard:
    if not (shard := parse_shard(text)):
        raise argparse.ArgumentTypeError(f"expected I/N with 1 <= I <= N <= {MAX_SHARDS}, such as 2/4, got {text!r}")
    return shard


def _seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) <= MAX_SEED for part in parts):
        raise argparse.ArgumentTypeError(f"expected numbers from 0 to {MAX_SEED}, such as 1,2,3, got {text!r}")
    return [int(part) for part in parts]
