"""`gpu-repro exec`: start real training with a recipe's switches enforced."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from gpu_repro.cli.arguments import DEFAULT_OUT
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import PROBE
from gpu_repro.model.enums import Mode
from gpu_repro.plan.modes import FLAGS, VARIABLES
from gpu_repro.probe.protocol.settings import MAX_SEED, RECIPE_VARIABLE, SEED_VARIABLE
from gpu_repro.report.recipe_file import FILE, MAX_BYTES, VERSION, read_recipe
from gpu_repro.util.text import one_line

SUMMARY = "Start real training with the determinism switches enforced."
COMMITTED_RECIPE = Path("gpu-repro.recipe.json")
SHELL_SHEBANG = re.compile(r"#!.*\b(ba|z|da)?sh\b")
# A PYTHONPATH that drops the old value, or a `python` with -I, -E or -S among its options.
BYPASSES_PROBE = re.compile(
    r"\bPYTHONPATH=(?![^\n;]*\$\{?PYTHONPATH)\S*|"
    r"\bpython[\d.]*( +(-[WX] *[^\s-]\S*|-[abd-ln-zBOP]+))* +-[abd-ln-zBOP]*[IES][a-zA-Z]*\b"
)
BYPASS_ADVICE = "Extend PYTHONPATH instead of replacing it, and avoid -I, -E and -S."
# For when no check has confirmed one.
DEFAULT_RECIPE = {
    "version": VERSION,
    "mode": Mode.DETERMINISTIC,
    "flags": FLAGS,
    "variables": VARIABLES,
    "replacements": True,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--recipe FILE] -- COMMAND..."
    parser.set_defaults(takes_command=True)
    parser.add_argument(
        "--recipe", type=Path, metavar="FILE", help=f"default: {COMMITTED_RECIPE}, or else the last check's recipe"
    )


def run(args: argparse.Namespace) -> NoReturn:
    """Replace this process with the user's command, so that its signals, terminal and exit code are the user's."""
    command = args.command
    if not command:
        raise UserError("There is no command to start.", "Try: gpu-repro exec -- python train.py")
    path = args.recipe or next((path for path in (COMMITTED_RECIPE, DEFAULT_OUT / FILE) if path.exists()), None)
    recipe: dict[str, Any] = read_recipe(path) if path else DEFAULT_RECIPE
    seed = os.environ.get(SEED_VARIABLE, str(recipe.get("seed", 1)))
    if not seed.isdecimal() or int(seed) > MAX_SEED:
        raise UserError(f"{SEED_VARIABLE} is {seed!r}.", f"Set it to a number from 0 to {MAX_SEED}.")
    source = f"from {path}" if path else "with our kernels; no check has confirmed a recipe here"
    print(one_line(f"gpu-repro: enforcing {recipe.get('mode', 'the')} mode, {source}"), file=sys.stderr, flush=True)
    if bypass := _what_bypasses_probe(command):
        warning = f"warning: `{bypass}` hides gpu-repro from Python, so the flags may not be enforced. {BYPASS_ADVICE}"
        print(one_line(warning), file=sys.stderr, flush=True)
    ours = {
        RECIPE_VARIABLE: json.dumps(recipe),
        SEED_VARIABLE: seed,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PROBE / "boot"), os.environ.get("PYTHONPATH")])),
    }
    for kind in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(kind, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), {**os.environ, **recipe["variables"], **ours})
    except OSError as error:
        advice = "Check that it is on PATH. For a script, name the interpreter too: python train.py"
        raise UserError(f"Cannot start '{command[0]}': {error.strerror}.", advice) from None


def _what_bypasses_probe(command: Sequence[str]) -> str | None:
    """Return the text in the command, or in its shell script, that would keep our `sitecustomize` from loading."""
    texts = [" ".join(command)]
    for word in command[:2]:
        if os.path.isfile(word) and os.access(word, os.R_OK):
            with open(word, encoding="utf-8", errors="replace") as file:
                text = file.read(MAX_BYTES)
            if word.endswith(".sh") or SHELL_SHEBANG.match(text):
                texts.append(re.sub(r"(?m)^\s*#.*", "", text))
    return next((match[0] for text in texts if (match := BYPASSES_PROBE.search(text))), None)
