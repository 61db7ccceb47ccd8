"""Write and read recipe.json: the switches that a check confirmed, and that `gpu-repro exec` enforces."""

import json
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from gpu_repro.errors import UserError
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import Report
from gpu_repro.report.sections.scope import machine
from gpu_repro.util.json_schema import load_schema

VERSION = 1
FILE = "recipe.json"
MAX_BYTES = 1 << 20


def recipe_text(report: Report) -> str:
    """Return the text of recipe.json. One recipe serves all cases, so it is lean only if every case's is."""
    recipes = [case.recipe for case in report.cases if case.recipe]
    chosen = next((recipe for recipe in recipes if recipe.mode == Mode.DETERMINISTIC), recipes[0])
    content = {
        "version": VERSION,
        "mode": chosen.mode,
        "confirmed_on": sorted({machine(case) for case in report.cases} - {""}),
        "flags": dict(chosen.flags),
        "variables": dict(chosen.variables),
        "replacements": chosen.replacements,
        "allowed_ops": sorted({op for recipe in recipes for op in recipe.allowed_ops}),
        "seeding": report.seeding,
        "seed": report.seeds[0],
    }
    return json.dumps(content, indent=2) + "\n"


def read_recipe(path: Path) -> dict[str, Any]:
    """Read and validate a recipe file. Raises UserError if it is invalid."""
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
