"""Make one patch out of several changes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpu_repro.notebook.cells import is_notebook
from gpu_repro.patch import changes as kinds
from gpu_repro.patch.changes import Change
from gpu_repro.patch.diff import new_lines, unified_diff
from gpu_repro.patch.editors.arguments import set_argument
from gpu_repro.patch.editors.completion_order import take_in_order
from gpu_repro.patch.editors.global_seeds import seed_globals
from gpu_repro.patch.editors.late_seed import seed_earlier
from gpu_repro.patch.editors.listings import sort_listing
from gpu_repro.patch.editors.seed_method import call_seed_method
from gpu_repro.patch.editors.sets import keep_insertion_order, sort_set
from gpu_repro.patch.editors.switches import add_switches, set_switch
from gpu_repro.patch.replacements import Replacement, applied, combine
from gpu_repro.patch.source_file import BOM, CannotEdit, Project, SourceFile
from gpu_repro.probe.protocol.settings import Edit


@dataclass(frozen=True)
class Patch:
    """The same changes in three forms: for a run's copy of the project, for the user, and for each finding."""

    edits: tuple[Edit, ...]
    diff: str  # without notebooks. Encode it as UTF-8 with `surrogateescape`, as a file may have another encoding.
    lines: Mapping[Change, tuple[str, ...]]  # the new or changed lines of each change that could be made


def make_patch(changes: Sequence[Change], source_of: Callable[[str], bytes | None]) -> Patch:
    """Make those of the changes that can be made. Of two that edit the same text differently, the first is kept."""
    project = Project(source_of)
    by_file: dict[str, list[Replacement]] = {}
    lines: dict[Change, tuple[str, ...]] = {}
    for change in dict.fromkeys(changes):
        try:
            own = _replacements(project, change)
            if not own or not (changed := _changed_lines(file := project.file(own[0].file), own)):
                raise CannotEdit("the file is already like that")
            together = by_file.get(file.name, []) + own
            if not file.accepts(applied(file.text, combine(together))):
                raise CannotEdit("the result would not compile")
        except (CannotEdit, RecursionError) as error:
            logging.getLogger(__name__).info("Left out of the patch: %s, as %s", change, error)
        else:
            by_file[file.name], lines[change] = together, changed
    edits = {name: _edits(project.file(name), by_file[name]) for name in sorted(by_file)}
    diffs = (unified_diff(name, project.file(name).data, edits[name]) for name in edits if not is_notebook(name))
    return Patch(tuple(edit for own_edits in edits.values() for edit in own_edits), "".join(diffs), lines)


def _replacements(project: Project, change: Change) -> list[Replacement]:
    """What one change replaces, all in one file."""
    if isinstance(change, kinds.SeedGlobals):
        return seed_globals(project, change)
    if isinstance(change, kinds.SeedEarlier):
        return seed_earlier(project, change)
    if isinstance(change, kinds.AddSwitches):
        return add_switches(project.file(change.file), change)
    file = project.file(change.site.file)
    match change:
        case kinds.SetArgument():
            return set_argument(file, change)
        case kinds.CallSeedMethod():
            return call_seed_method(file, change)
        case kinds.SortSet():
            return sort_set(file, change)
        case kinds.KeepInsertionOrder():
            return keep_insertion_order(file, change)
        case kinds.SortListing():
            return sort_listing(file, change)
        case kinds.TakeInOrder():
            return take_in_order(file, change)
        case kinds.SetSwitch():
            return set_switch(file, change)


def _edits(file: SourceFile, replacements: list[Replacement]) -> list[Edit]:
    """Turn offsets in the text into offsets in the file's bytes."""
    return [
        Edit(
            file.name,
            len(file.encode(file.text[: item.begin])),
            file.encode(item.text).decode(errors="surrogateescape"),
            len(file.encode(file.text[item.begin : item.end])),
        )
        for item in combine(replacements)
    ]


def _changed_lines(file: SourceFile, replacements: list[Replacement]) -> tuple[str, ...]:
    lines = new_lines(file.data, _edits(file, replacements))
    return tuple(filter(None, (line.decode(file.encoding).removeprefix(BOM).strip() for line in lines)))
