"""`gpu-repro exec`: start real training with a recipe's switches enforced."""

import argparse
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from gpu_repro.cli.arguments import DEFAULT_OUT
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import PROBE
from gpu_repro.execute.backends.local import LocalLauncher
from gpu_repro.execute.start_recording import start_recording
from gpu_repro.model.enums import Mode
from gpu_repro.plan.modes import FLAGS, VARIABLES
from gpu_repro.probe.protocol.hidden_probe import warning_for
from gpu_repro.probe.protocol.settings import CACHE_VARIABLE, MAX_SEED, RECIPE_VARIABLE, RECORD_VARIABLE, SEED_VARIABLE
from gpu_repro.report.recipe_file import FILE, VERSION, read_recipe
from gpu_repro.util.text import one_line

SUMMARY = "Start real training with the determinism switches enforced."
COMMITTED_RECIPE = Path("gpu-repro.recipe.json")
# For when no check has confirmed one.
DEFAULT_RECIPE = {
    "version": VERSION,
    "mode": Mode.DETERMINISTIC,
    "flags": FLAGS,
    "variables": VARIABLES,
    "replacements": True,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--recipe FILE] [--record DIR] -- COMMAND..."
    parser.set_defaults(takes_command=True)
    parser.add_argument(
        "--recipe", type=Path, metavar="FILE", help=f"default: {COMMITTED_RECIPE}, or else the last check's recipe"
    )
    parser.add_argument("--record", type=Path, metavar="DIR", help="record each step in a new folder, for `diff`")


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
    if warning := warning_for(command):
        print(one_line(warning), file=sys.stderr, flush=True)
    ours = {
        RECIPE_VARIABLE: json.dumps(recipe),
        SEED_VARIABLE: seed,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PROBE / "boot"), os.environ.get("PYTHONPATH")])),
    }
    env = {**os.environ, **recipe["variables"], **ours}
    env.pop(RECORD_VARIABLE, None)
    if args.record and shutil.which(command[0]):
        start_recording(args.record, command, env, {"mode": str(recipe.get("mode", "")), SEED_VARIABLE: seed})
        cache = LocalLauncher().cache() or args.record.absolute()
        env |= {RECORD_VARIABLE: str(args.record.absolute()), CACHE_VARIABLE: str(cache)}
    for kind in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(kind, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        advice = "Check that it is on PATH. For a script, name the interpreter too: python train.py"
        raise UserError(f"Cannot start '{command[0]}': {error.strerror}.", advice) from None
