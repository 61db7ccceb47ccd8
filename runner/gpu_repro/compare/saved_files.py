"""Compare the files that two runs saved."""

import os
from collections.abc import Iterator, Sequence

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.recording.artifacts.parts import Output, OutputFile
from gpu_repro.recording.run_folder import Recording


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield all that differs in the spec's `outputs`. An entry that a run lacks is reported as missing elsewhere."""
    for entry, output in one.outputs.items():
        theirs = other.outputs.get(entry, Output())
        if not (output.files and theirs.files):
            continue
        if len(output.files) != len(theirs.files):
            yield _in_file(one, f"the number of files in {entry} ({len(output.files)} and {len(theirs.files)})")
            continue
        for a, b in _pair_files(output.files, theirs.files):
            changed = set(a.parts) ^ set(b.parts)
            for name in dict.fromkeys(part.name for part in (*a.parts, *b.parts) if part in changed):
                text = f"the file {a.name}" + (f" ({name})" if name else "")
                yield policy.judge(_in_file(one, text), name, os.path.basename(a.name))


def _in_file(recording: Recording, text: str) -> Difference:
    return Difference(recording.step_count, Aspect.FILE, text, after_last_step=True)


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
