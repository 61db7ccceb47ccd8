"""The probe's entry point under `gpu-repro exec`: enforce a recipe's switches, and record only on request."""

import json
import os
import sys
import traceback
from dataclasses import replace
from typing import Any

from . import children
from .context import Context
from .gate import Gate
from .protocol.settings import (
    CACHE_VARIABLE,
    RECIPE_VARIABLE,
    RECORD_VARIABLE,
    SEED_VARIABLE,
    Intervention,
    ProbeSettings,
    Seeding,
)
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
    if folder := os.environ.get(RECORD_VARIABLE):
        _record_steps(replace(settings, records=folder, log=os.devnull, cache=os.environ[CACHE_VARIABLE]))


def _record_steps(settings: ProbeSettings) -> None:
    """Recording has a context of its own, in which a fault ends only the record."""
    from . import environment
    from .long_record import LongRecordWriter
    from .start import watch_exit

    context = Context(settings, LongRecordWriter(settings.records), Sites(settings.roots), Gate(settings))

    def watch_torch(_: object) -> None:
        from . import no_tracing, torch_compat
        from .steps import hooks

        hooks.install(context)
        context.after_import(torch_compat.DYNAMO, lambda _: no_tracing.hide_from_compiler())

    def after_step() -> None:
        if not context.record.steps:  # and not at exit, which a killed process does not reach
            context.record.event(environment.used(context))

    watch_exit(context)
    context.after_step.append(after_step)
    context.after_import("torch", watch_torch)


def _override_ops(context: Context) -> None:
    from . import op_overrides

    op_overrides.install(context)
