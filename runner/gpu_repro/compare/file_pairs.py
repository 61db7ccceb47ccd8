"""Find the counterpart of each of one run's files in another run."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from os.path import basename
from typing import TypeVar

from gpu_repro.probe.checkpoints.masks import ids_in
from gpu_repro.recording.artifacts.output_files import OutputFile
from gpu_repro.recording.saves import Save

File = TypeVar("File", Save, OutputFile)
Sign = Callable[[Save | OutputFile], Hashable]


def _content(file: Save | OutputFile) -> int:
    return hash(frozenset((part.name, part.stable_digest) for part in file.parts if not part.is_rng))


# By which files with different paths are paired, the best first. Files with equal signs are paired in order.
SIGNS: tuple[Sign, ...] = (
    lambda file: (basename(file.name), _content(file)),
    lambda file: basename(file.name),
    _content,
    lambda file: None,
)


def pair_files(
    ours: Sequence[File], theirs: Sequence[File], when: Callable[[File], Hashable] = lambda file: None
) -> tuple[list[tuple[File, File]], list[File], list[File]]:
    """Pair files that agree in `when`, and return the pairs and what is left on each side.

    A name that both runs have is paired only with itself, and in order, except for buffers that threads fill. Any other
    file may be named after its run. So may one with a time or an id in its name, which two runs share only by chance.
    """
    names = {
        file.name for file in ours if isinstance(file, OutputFile) or file.line.file or file.exact_step is not None
    }
    shared = names & {file.name for file in theirs if not ids_in(f"/{file.name}")}

    def key(file: File, sign: Sign) -> Hashable:
        return (when(file), file.name) if file.name in shared else (when(file), None, sign(file))

    pairs: list[tuple[File, File]] = []
    left, right = list(ours), list(theirs)
    for sign in SIGNS:
        waiting: dict[Hashable, deque[File]] = defaultdict(deque)
        for file in right:
            waiting[key(file, sign)].append(file)
        pairs += [(file, equal.popleft()) for file in left if (equal := waiting[key(file, sign)])]
        paired = {id(file) for pair in pairs for file in pair}
        left, right = ([file for file in side if id(file) not in paired] for side in (left, right))
    return pairs, left, right
