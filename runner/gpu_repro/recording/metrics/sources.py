"""From a metric file of any format to its series."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.recording import ONE_AT_A_TIME
from gpu_repro.recording.metrics.csv_files import table_samples
from gpu_repro.recording.metrics.json_files import json_samples
from gpu_repro.recording.metrics.series import Sample, Series
from gpu_repro.util.text_files import open_text

MAX_NAMES = 2000
TRAINER_LOG = "log_history."  # where trainer_state.json keeps its curves
USUAL = re.compile(
    r"(\w+_)?(results|metrics|history)\.(jsonl?|csv|tsv)|trainer_state\.json|.*\.tfevents\..*", re.IGNORECASE
)


def is_usual(name: str) -> bool:
    return bool(USUAL.fullmatch(name))


def read_series(path: Path, wanted: Callable[[str], bool], keep_curves: bool = False) -> dict[str, Series]:
    """The series of the wanted names. Raises Unreadable."""
    try:
        with ONE_AT_A_TIME:
            return _gather(samples_in(path), functools.lru_cache(MAX_NAMES)(wanted), keep_curves)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None


def _gather(samples: Iterator[Sample], wanted: Callable[[str], bool], keep_curves: bool) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for sample in samples:
        if sample.name not in found and len(found) < MAX_NAMES and wanted(sample.name):
            found[sample.name] = Series(keep_curves)
        if sample.name in found:
            found[sample.name].add(sample)
    return found


def samples_in(path: Path) -> Iterator[Sample]:
    if "tfevents" in path.name:
        from gpu_repro.recording.metrics.tensorboard import event_samples

        return event_samples(path)
    with open_text(path) as file:
        start = file.read(4096).lstrip()
    if not start:
        raise Unreadable("is empty")
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl") or (suffix not in (".csv", ".tsv") and start.startswith(("{", "[")))
    return json_samples(path) if is_json else table_samples(path)
