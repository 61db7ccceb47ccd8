"""Compare two checkpoints, each a file or a folder, value by value. No code in them is run."""

import itertools
from pathlib import Path

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.diff.answer import Answer
from gpu_repro.errors import Unreadable, UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.checkpoints.parts import Part
from gpu_repro.recording.artifacts.output_files import read_parts
from gpu_repro.util.text import plural

MOST_FILES = 10_000
MOST_LISTED = 20
WHAT_IT_TAKES = (
    "Name two folders that `gpu-repro exec --record` wrote, or two checkpoints of PyTorch, safetensors or NumPy."
)


def diff_checkpoints(one: Path, other: Path) -> Answer:
    if one.is_dir() != other.is_dir():
        raise UserError(f"One of {one} and {other} is a folder, and the other a file.", WHAT_IT_TAKES)
    ours, theirs = _files_in(one), _files_in(other)
    evidence: list[Evidence] = []
    for name in ours | theirs:
        if name in ours and name in theirs:
            where = Difference(0, Aspect.FILE, name or one.name)
            evidence += file_contents.evidence_in(ours[name], theirs[name], name, where, Policy())
        else:
            evidence.append(Difference(0, Aspect.FILE, f"{name}, which only {one if name in ours else other} has"))
    left_out = [item for item in evidence if isinstance(item, NotCompared)]
    if found := [item.describe() for item in evidence if isinstance(item, Difference)]:
        more = [f"And in {plural(len(found) - MOST_LISTED, 'more file')}."] if found[MOST_LISTED:] else []
        also = [f"Also in {name}." for name in found[1:MOST_LISTED]]
        return Answer(Verdict.FAIL, [f"The checkpoints differ in {found[0]}.", *also, *more], left_out)
    return Answer(Verdict.PASS, [f"The checkpoints are the same, in {plural(_tensors(ours), 'tensor')}."], left_out)


def _files_in(checkpoint: Path) -> dict[str, tuple[Part, ...]]:
    """Return the parts of each file, by its path within the checkpoint."""
    paths = {"": checkpoint}
    if checkpoint.is_dir():
        found = itertools.islice((path for path in checkpoint.rglob("*") if path.is_file()), MOST_FILES + 1)
        paths = {str(path.relative_to(checkpoint)): path for path in sorted(found)}
    if len(paths) > MOST_FILES:
        raise UserError(f"{checkpoint} holds more than {MOST_FILES} files.", WHAT_IT_TAKES)
    files = {}
    for name, path in paths.items():
        try:
            files[name] = read_parts(path, Path("/"))
        except Unreadable as error:
            raise UserError(f"{path} {error}.", "Copy or save it again.") from None
    if not _tensors(files):
        raise UserError(f"{checkpoint} is no recording, and holds no tensor that we can read.", WHAT_IT_TAKES)
    return files


def _tensors(files: dict[str, tuple[Part, ...]]) -> int:
    return sum(part.layout not in ("", "list") for parts in files.values() for part in parts)
