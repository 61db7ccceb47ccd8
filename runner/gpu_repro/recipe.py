"""The recipe file: written by a check, and held by `gpu-repro exec`."""

import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from gpu_repro.errors import UserError
from gpu_repro.execute.backend import PROBE
from gpu_repro.modes import DETERMINISTIC, FLAGS, VARIABLES
from gpu_repro.probe.settings import MAX_SEED, RECIPE_VARIABLE, SEED_VARIABLE
from gpu_repro.report.model import Report
from gpu_repro.report.text import one_line
from gpu_repro.schema import load_schema

VERSION = 1
FILE = "recipe.json"
COMMITTED = Path("gpu-repro.recipe.json")
MAX_BYTES = 1 << 20
UNCONFIRMED = {"version": VERSION, "mode": DETERMINISTIC, "flags": FLAGS, "variables": VARIABLES, "replacements": True}


def recipe_text(report: Report) -> str:
    """One recipe for all cases, so the cheaper mode counts only if every case confirmed it."""
    recipes = [case.recipe for case in report.cases if case.recipe]
    chosen = next((recipe for recipe in recipes if recipe.mode == DETERMINISTIC), recipes[0])
    machines = (f"{c.environment.get('device')}, torch {c.environment.get('torch')}" for c in report.cases)
    content = {
        "version": VERSION,
        "mode": chosen.mode,
        "confirmed_on": sorted(set(machines)),
        "flags": dict(chosen.flags),
        "variables": dict(chosen.variables),
        "replacements": chosen.replacements,
        "allowed_ops": sorted({op for recipe in recipes for op in recipe.allowed_ops}),
        "seeding": report.seeding,
        "seed": report.seeds[0],
    }
    return json.dumps(content, indent=2) + "\n"


def read_recipe(path: Path) -> dict[str, Any]:
    advice = f"A check that passes writes one as {FILE} in its output folder."
    try:
        with path.open("rb") as file:
            data = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", advice) from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.", advice) from None
    if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise UserError(f"{path} comes from a newer gpu-repro.", "Upgrade gpu-repro to read it.")
    if mismatch := best_match(Draft202012Validator(load_schema("recipe")).iter_errors(data)):
        raise UserError(f"{path} is not a recipe: {mismatch.json_path}: {mismatch.message[:200]}", advice)
    return dict(data)


def become(command: Sequence[str], given: Path | None, results: Path) -> NoReturn:
    """Turn this process into `command`, so that its signals, terminal and exit code are the user's."""
    path = given or next((path for path in (COMMITTED, results / FILE) if path.exists()), None)
    recipe: dict[str, Any] = read_recipe(path) if path else UNCONFIRMED
    seed = os.environ.get(SEED_VARIABLE, str(recipe.get("seed", 1)))
    if not seed.isdecimal() or int(seed) > MAX_SEED:
        raise UserError(f"{SEED_VARIABLE} is {seed!r}.", f"Set it to a number from 0 to {MAX_SEED}.")
    source = f"from {path}" if path else "with our kernels; no check has confirmed a recipe here"
    print(one_line(f"gpu-repro: holding {recipe.get('mode', 'the')} mode, {source}"), file=sys.stderr, flush=True)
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
