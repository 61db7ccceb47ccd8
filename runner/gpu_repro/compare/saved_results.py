"""Compare what two runs wrote: their metrics and their output files."""

import os
from collections.abc import Iterator, Sequence

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.metric_gaps import comparable, step_of
from gpu_repro.recording.artifacts.parts import Output, OutputFile
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some


def mismatches(one: Recording, other: Recording) -> Iterator[Difference]:
    """Yield the metrics and output files that differ between two runs.

    What either run lacks is left out. It is reported as missing, or it is lost because the run was cut short.
    """
    for name, reading in (*one.readings.items(), *one.found.items()):
        theirs = other.reading(name)
        if reading.value is None or theirs is None or theirs.value is None:
            continue
        if reading.differs_from(theirs) and (name in one.readings or comparable(name, (one, other))):
            yield Difference(min(step_of(one, name), step_of(other, name)), Aspect.METRIC, name, after_last_step=True)
    for text in differing_files(one, other):
        yield Difference(one.step_count, Aspect.FILE, text, after_last_step=True)


def differing_files(one: Recording, other: Recording) -> Iterator[str]:
    """Describe what differs in each of the spec's `outputs` that differs between two runs."""
    for entry, output in one.outputs.items():
        theirs = other.outputs.get(entry, Output())
        if not (output.files and theirs.files):
            continue
        if len(output.files) != len(theirs.files):
            yield f"the number of files in {entry} ({len(output.files)} and {len(theirs.files)})"
            continue
        differing = [(a, b) for a, b in _pair_files(output.files, theirs.files) if set(a.parts) != set(b.parts)]
        if differing:
            yield _describe_difference(*differing[0]) + (
                f", and {len(differing) - 1} more files" if len(differing) > 1 else ""
            )


def uncounted_parts(one: Recording, other: Recording) -> Iterator[str]:
    """Name the keys and columns of output files that differ, and that we took for facts about the machine."""
    for entry, output in one.outputs.items():
        theirs = {part for file in other.outputs.get(entry, Output()).files for part in file.uncounted}
        for file in output.files if theirs else ():
            name = os.path.basename(file.name)
            yield from (f"{part.name[:60]} in {name}" for part in file.uncounted if part not in theirs)


def _pair_files(ours: Sequence[OutputFile], theirs: Sequence[OutputFile]) -> Iterator[tuple[OutputFile, OutputFile]]:
    """Pair two runs' files by name. Those whose names differ are named after the run, and are paired in order."""
    by_name = {file.name: file for file in theirs}
    shared = {file.name for file in ours} & by_name.keys()
    yield from ((file, by_name[file.name]) for file in ours if file.name in shared)
    rest = [[file for file in files if file.name not in shared] for files in (ours, theirs)]
    if sorted(map(_content, rest[0])) != sorted(map(_content, rest[1])):  # random names give no order
        yield from zip(*rest, strict=True)


def _content(file: OutputFile) -> list[tuple[str, bytes]]:
    return sorted((part.name, part.digest) for part in file.parts)


def _describe_difference(one: OutputFile, other: OutputFile) -> str:
    """Name a file, and the tensors, keys or columns that differ in it."""
    changed = set(one.parts) ^ set(other.parts)
    names = list(dict.fromkeys(part.name[:100] for part in (*one.parts, *other.parts) if part in changed and part.name))
    return f"the file {one.name}" + (f" ({some(names)})" if names else "")
