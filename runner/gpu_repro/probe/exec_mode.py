"""Under `gpu-repro exec`: hold a recipe's switches, and watch nothing."""

import json
import os
import sys
import traceback
from typing import Any

from .context import Context
from .overlap.client import Turns
from .protocol.settings import RECIPE_VARIABLE, SEED_VARIABLE, Intervention, ProbeSettings, Seeding
from .record_writer import Record
from .sources import frameworks, rng, switches
from .user_code import Sites


class _NoRecord(Record):
    def _write_json(self, entries: list[dict[str, Any]]) -> None:
        pass

    def fault(self) -> None:
        """Training that only seems to be deterministic is worse than none."""
        print(f"{traceback.format_exc()}gpu-repro: cannot hold the recipe, so the run stops.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(2)


def start() -> None:
    recipe = json.loads(os.environ[RECIPE_VARIABLE])
    intervention = Intervention(
        flags=recipe["flags"],
        variables=recipe["variables"],
        replacements=recipe.get("replacements", False),
        allowed_ops=tuple(recipe.get("allowed_ops", ())),
    )
    seed, seeding = int(os.environ.get(SEED_VARIABLE, 1)), Seeding(recipe.get("seeding", Seeding.SCRIPT))
    settings = ProbeSettings(project=os.getcwd(), seed=seed, seeding=seeding, intervention=intervention)
    context = Context(settings, _NoRecord(""), Sites(settings.roots), Turns(settings))
    for part in (switches, frameworks, *([] if seeding == Seeding.SCRIPT else [rng])):
        context.record.safely(part.install)(context)
    context.after_import("torch", lambda _: _override_ops(context))


def _override_ops(context: Context) -> None:
    from . import op_overrides

    op_overrides.install(context)
