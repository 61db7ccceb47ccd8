"""The arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpu_repro.errors import UserError
from gpu_repro.plan.spec_files import are_several
from gpu_repro.probe.protocol.settings import MAX_SEED
from gpu_repro.spec.load import Overrides, load_spec, seconds_in
from gpu_repro.spec.model import Spec

DEFAULT_OUT = Path(".gpu-repro")


def add_spec_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the spec, and the options that replace its keys."""
    parser.usage = "%(prog)s [SPEC...] [options] [-- COMMAND...]"
    parser.set_defaults(takes_command=True, specs_after_seeds=())
    parser.add_argument(
        "specs",
        nargs="*",
        type=Path,
        metavar="SPEC",
        help="a file, folder or pattern (default: gpu-repro.yml); a COMMAND needs none",
    )
    parser.add_argument("--steps", type=at_least(1), metavar="N", help="stop the script after N steps")
    parser.add_argument("--seeds", action=_Seeds, nargs="+", metavar="LIST", help="seeds to check, such as 1,2,3")
    parser.add_argument("--repeats", type=at_least(2), metavar="N", help="runs for each seed and mode")
    parser.add_argument("--budget", type=_duration, metavar="TIME", help="for timing and diagnosis, such as 5m")
    parser.add_argument("--data", action="append", default=[], metavar="PATH", help="share PATH instead of copying it")
    parser.add_argument(
        "--resume", action="store_true", help="also check that a resumed run goes on as an unbroken one"
    )
    parser.add_argument("--switches", action="store_true", help="also price each switch alone, and list the slow ops")


def add_gpus_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpus", metavar="LIST", help="GPUs to use, such as 0,1, all or CDI names; the script must then use one"
    )


def spec_words(args: argparse.Namespace) -> list[Path]:
    """Return the files, folders and patterns that name specs."""
    return [*args.specs, *args.specs_after_seeds]


def validate_spec_words(args: argparse.Namespace) -> None:
    if args.specs and args.specs_after_seeds:
        word = args.specs_after_seeds[0]
        raise UserError(f"--seeds got '{word}', which is no seed.", "List numbers, such as 1,2,3.")
    if args.command and are_several(spec_words(args)):
        raise UserError("A command can replace that of only one spec.", "Name one spec, or leave out the `--` part.")


def overrides_in(args: argparse.Namespace) -> Overrides:
    return Overrides(
        args.command, args.steps, args.seeds, args.repeats, tuple(args.data), args.switches, args.budget, args.resume
    )


def spec_in(args: argparse.Namespace) -> Spec:
    """Load the one spec that the arguments name."""
    validate_spec_words(args)
    return spec_at(next(iter(spec_words(args)), None), args)


def spec_at(path: Path | None, args: argparse.Namespace) -> Spec:
    """Load a spec, with the arguments' overrides."""
    if path is not None and path.suffix == ".py":
        raise UserError(f"{path} is a script, not a spec.", f"Try: gpu-repro check -- python {path}")
    if path is not None and path.suffix == ".ipynb":
        raise UserError(f"{path} is a notebook, not a spec.", f"Put `script: {path}` in gpu-repro.yml.")
    return load_spec(path, overrides_in(args))


def at_least(minimum: int) -> Callable[[str], int]:
    """Return an argument type for whole numbers from `minimum` up."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return parse


def _duration(text: str) -> float:
    number = r"[0-9]{1,9}(\.[0-9]+)?"
    if not re.fullmatch(rf"{number}|({number} *(h|m|min|s) *)+", text.lower()):
        raise argparse.ArgumentTypeError(f"expected seconds, or a duration such as 5m or 1h30m, got {text!r}")
    return float(text) if text[-1].isdecimal() else seconds_in(text)


class _Seeds(argparse.Action):
    """Takes seeds with commas or spaces between them. argparse also hands it the specs that follow them."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, values: Any, option: object = None
    ) -> None:
        words = list(values)
        while len(words) > 1 and not re.fullmatch(r"[-+\d,.\s]*\d,?", words[-1]):
            args.specs_after_seeds = (Path(words.pop()), *args.specs_after_seeds)
        parts = [part.strip() for word in words for part in word.split(",")]
        if not all(part.isdecimal() and int(part) <= MAX_SEED for part in parts):
            got = " ".join(words)
            raise argparse.ArgumentError(self, f"expected numbers from 0 to {MAX_SEED}, such as 1,2,3, got {got!r}")
        args.seeds = tuple(dict.fromkeys(map(int, parts)))
