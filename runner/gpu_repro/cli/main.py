"""The entry point: arguments in, an exit code out. 0 is a pass, 1 a failure, and 2 means that we could not check."""

import argparse
import io
import sys
import traceback
from collections.abc import Sequence

from gpu_repro import __version__
from gpu_repro.cli import check, comment, diff, doctor, exec, explain, fix, image, plan, report
from gpu_repro.cli.init import command as init
from gpu_repro.errors import UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.util.progress import silence
from gpu_repro.util.redaction import redacted
from gpu_repro.util.signals import interrupt_on_signals
from gpu_repro.util.text import printable

# Each has `SUMMARY`, `add_arguments(parser)`, and `run(args)`, which returns the exit code.
COMMANDS = {
    "check": check,
    "fix": fix,
    "plan": plan,
    "report": report,
    "exec": exec,
    "diff": diff,
    "comment": comment,
    "image": image,
    "explain": explain,
    "init": init,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name in another script must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    interrupt_on_signals()
    try:
        exit_code: int = args.run(args)
        return exit_code
    except UserError as error:
        print(printable(redacted(f"error: {error}")), file=sys.stderr)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
    except BrokenPipeError:  # whoever read our output has had enough
        silence(sys.stdout)
    except Exception:  # left alone it would exit with 1, which means "not reproducible"
        message = f"{traceback.format_exc()}error: this is a bug in gpu-repro. Please report it."
        print(printable(redacted(message)), file=sys.stderr)
    return Verdict.ERROR.exit_code


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse our own words. Those after `--` are the user's command, and become `args.command` as they are."""
    parser = argparse.ArgumentParser(
        prog="gpu-repro",
        description="Check whether an unmodified training script gives the same result twice.",
        epilog="Exit codes: 0 pass, 1 fail, 2 could not check.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gpu-repro {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False)
        subparser.set_defaults(run=module.run, words=words, takes_command=False)
        module.add_arguments(subparser)

    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:split])
    args.command = tuple(words[split + 1 :])
    if "--" in words and not (args.command and args.takes_command):
        parser.error("`--` must be followed by a command, and only `check`, `plan`, `init` and `exec` take one")
    return args
