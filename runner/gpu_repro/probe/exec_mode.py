"""The probe's entry point under `gpu-repro exec`: enforce a recipe's switches, and record nothing."""

import json
import os
import sys
import traceback
from typing import Any

from . import children
from .context import Context
from .gate import Gate
from .protocol.settings import RECIPE_VARIABLE, SEED_VARIABLE, Intervention, ProbeSettings, Seeding
from .record_writer import RecordWriter
from .sources import other_frameworks, rng, switches
from .user_code import Sites


class _NullWriter(RecordWriter):
    """A record that is never written, and in which a fault ends the process."""

    def _write_json(self, entries: list[dict[str, Any]]) -> None:
        pass

    def fault(self) -> None:
        """Print the exception and exit. Training that only seems to be deterministic is worse than none."""
        print(f"{traceback.format_exc()}gpu-repro: cannot enforce the recipe, so the run stops.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(2)


def start() -> None:
    """Read the recipe from the environment, and install the modules that enforce it."""
    recipe = json.loads(os.environ[RECIPE_VARIABLE])
    intervention = Intervention(
        flags=recipe["flags"],
        variables=recipe["variables"],
        replacements=recipe.get("replacements", False),
        allowed_ops=tuple(recipe.get("allowed_ops", ())),
    )
    seed = int(os.environ.get(SEED_VARIABLE, 1))
    seeding = Seeding(recipe.get("seeding", Seeding.SCRIPT))
    settings = ProbeSettings(project=os.getcwd(), seed=seed, seeding=seeding, intervention=intervention)
    context = Context(settings, _NullWriter(""), Sites(settings.roots), Gate(settings))
    context.record.safely(children.install)(context)
    context.record.safely(children.warn_of_escapes)(context)
    context.record.safely(switches.install)(context)
    context.record.safely(other_frameworks.install)(context)
    if seeding != Seeding.SCRIPT:
        context.record.safely(rng.install)(context)
    context.after_import("torch", lambda _: _override_ops(context))


def _override_ops(context: Context) -> None:
    from . import op_overrides

    op_overrides.install(context)
