"""Is the first run like the runs after it?

It may fill a cache that they find, or save a checkpoint from which they resume. A difference that only the first run
shows says nothing about the switches, and any fix would seem to cure it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.difference import WRITTEN, Difference
from gpu_repro.compare.divergence import compare
from gpu_repro.diagnose.experiments import Execute, first_divergence
from gpu_repro.model.enums import DECIDING_MODES, Agreement
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.events import OutsideFileRead
from gpu_repro.recording.cached_files import File, caches_made, files_passed_on, first_step_time
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import Spec

MOST_LATER_RUNS = 3  # to wait for a difference to come back, as two may agree by luck


@dataclass(frozen=True)
class UnlikeRuns:
    """Runs that differ because one made files and another found them."""

    difference: Difference
    files: Sequence[File]
    shared: bool  # the compared runs shared the files. Else each of them made its own.
    resumed: bool = False  # the files were saved during training


def find_unlike_runs(spec: Spec, compared: ComparedRuns, execute: Execute) -> UnlikeRuns | NotCompared | None:
    """See whether the files that a first run leaves change later runs. It starts a run only if there are such files."""
    every_run = [recording for recordings in compared.runs.values() for recording in recordings]
    for mode in DECIDING_MODES:
        if (seed := compared.agreements[mode].seed) is None:
            continue
        repeats = by_seed(compared.runs[mode])[seed]
        # The required mode starts first. A run beside it can still be the quicker one to fill a cache.
        files = files_passed_on(repeats[0], every_run) if mode == spec.require else []
        files += [made for made in caches_made(repeats[0]) if made.outside]
        if files and (unlike := _explained_by(files, repeats, execute)):
            return unlike
    if compared.agreements[spec.require].level == Agreement.BITWISE:
        return _try_with_cache(by_seed(compared.runs[spec.require])[spec.seeds[0]], execute)
    return None


def difference_comes_back(repeats: Sequence[Recording], execute: Execute) -> bool:
    """Whether runs that differ also do so without the first of them."""
    return first_divergence(*_later_runs(repeats, execute, MOST_LATER_RUNS)) is not None


def _later_runs(repeats: Sequence[Recording], execute: Execute, count: int) -> list[Recording]:
    """Return the runs after the first, and add more until they differ, there are `count` of them, or one fails."""
    later = list(repeats[1:])
    while len(later) < count and first_divergence(*later) is None:
        (again,) = execute([replace(repeats[0].run, purpose="see whether later runs agree")])
        if not again.ok:
            break
        later.append(again)
    return later


def _explained_by(files: Sequence[File], repeats: Sequence[Recording], execute: Execute) -> UnlikeRuns | None:
    """For runs that differ: blame the first one's files, if the runs that found them agree with each other."""
    comparison = compare(repeats[0], repeats[1])
    if comparison.first is None:
        return None
    first_step = first_step_time(repeats[0])
    caches = [file for file in files if file.written <= first_step]
    loaded = [file for file in files if isinstance(file, OutsideFileRead) and file.binary]
    checkpoints = [file for file in loaded if file.written > first_step]
    if checkpoints and comparison.inputs:  # each run may resume from the one before it, and then no two agree
        return UnlikeRuns(comparison.first, checkpoints, shared=True, resumed=True)
    later = _later_runs(repeats, execute, 2)
    if len(later) < 2 or first_divergence(*later):
        return None
    return UnlikeRuns(comparison.first, caches or checkpoints or files, shared=True, resumed=not caches)


def _try_with_cache(repeats: Sequence[Recording], execute: Execute) -> UnlikeRuns | NotCompared | None:
    """For identical runs: if each made a cache, compare them with one that finds it."""
    # Runs that start together can all miss a cache outside the project.
    all_missed = all(any(made.outside for made in caches_made(recording)) for recording in repeats)
    files = [made for made in caches_made(repeats[0]) if all_missed or not made.outside]
    if not files:
        return None
    (warm,) = execute([replace(repeats[0].run, purpose="start with the first run's cache", warm=True)])
    if not warm.ok:
        return NotCompared(f"a run that finds {files[0].path}", f"it failed: see {warm.folder}/log.txt")
    if (difference := compare(repeats[0], warm).first) is None:
        return None
    if difference.part in WRITTEN:
        why = "its training is the same, and a script that finds its output folder taken may write other names"
        return NotCompared(f"{difference.describe()}, of a run that finds {files[0].path}", why)
    outside = [made for made in files if made.outside]
    return UnlikeRuns(difference, outside or files, shared=bool(outside))
