"""A check of several specs: one after the other, each in an output folder of its own."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.workspace.project_copy import project_root
from gpu_repro.model.report import Report, Shard, SpecReport
from gpu_repro.pipeline.run_check import Options, run_check
from gpu_repro.report import output_folder
from gpu_repro.report.build import unchecked
from gpu_repro.report.combine_specs import combined, folders_for
from gpu_repro.spec.model import Spec
from gpu_repro.util.signals import was_interrupted
from gpu_repro.util.text import one_line

NOT_REACHED = UserError("The check ended before this spec had a verdict.", "Run it again.")


@dataclass(frozen=True)
class Selected:
    """One of the specs of a check, or the reason why it cannot be loaded."""

    path: Path
    name: str
    spec: Spec | UserError
    skipped: bool = False
    elsewhere: bool = False  # another shard checks it
    shard: Shard | None = None


@dataclass(frozen=True)
class Selection:
    """What a check is to run: `only` one spec, or else `specs`."""

    name: str
    specs: tuple[Selected, ...] = ()
    shard: Shard | None = None
    only: Spec | None = None


def check_several(selection: Selection, options: Options) -> Report:
    """Check each spec. The stored report counts those still to come as errors, so that it never passes too soon."""
    folders = folders_for([one.name for one in selection.specs])
    entries = [_entry(one, folder, options.command) for one, folder in zip(selection.specs, folders, strict=True)]

    def so_far() -> Report:
        return combined(selection.name, options.command, entries, selection.shard)

    def check(place: int, one: Selected) -> None:
        out = options.out / folders[place]

        def store(report: Report) -> None:
            entries[place] = replace(entries[place], report=report)
            output_folder.write_report(report, out)
            output_folder.write_report(so_far(), options.out)

        if isinstance(one.spec, UserError):
            with output_folder.claim(out):
                store(unchecked(one.spec, one.name, options.command))
            return
        print(one_line(f"- checking {one.path}"), file=sys.stderr, flush=True)
        with output_folder.claim(out, project_root(one.spec)), _without_secrets_of_others(one.spec, selection.specs):
            store(run_check(one.spec, replace(options, out=out, shard=one.shard), store))

    output_folder.write_report(so_far(), options.out)
    with contextlib.suppress(KeyboardInterrupt):
        for place, one in enumerate(selection.specs):
            if entries[place].report and not was_interrupted():
                check(place, one)
    return so_far()


def _entry(one: Selected, folder: str, command: str) -> SpecReport:
    """Return what the report says of a spec before it is checked."""
    report = replace(unchecked(NOT_REACHED, one.name, command), shard=one.shard)
    return SpecReport(str(one.path), one.name, folder, one.skipped, None if one.skipped or one.elsewhere else report)


@contextlib.contextmanager
def _without_secrets_of_others(spec: Spec, specs: Sequence[Selected]) -> Iterator[None]:
    """Unset the secrets that only other specs name. Local runs would inherit them, and their logs would show them."""
    names = {name for one in specs if isinstance(one.spec, Spec) for name in one.spec.secrets}.difference(spec.secrets)
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)
