"""From a metric file of any format to its series."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gpu_repro.readers import Unreadable
from gpu_repro.readers.documents import json_samples
from gpu_repro.readers.series import Sample, Series
from gpu_repro.readers.tables import table_samples
from gpu_repro.readers.text import open_text

MAX_NAMES = 2000
TRAINER_LOG = "log_history."  # where trainer_state.json keeps its curves
USUAL = re.compile(
    r"(\w+_)?(results|metrics|history)\.(jsonl?|csv|tsv)|trainer_state\.json|.*\.tfevents\..*", re.IGNORECASE
)


def is_usual(name: str) -> bool:
    return bool(USUAL.fullmatch(name))


def read_series(path: Path, wanted: Callable[[str], bool], keep_curves: bool = False) -> dict[str, Series]:
    """The series of the wanted names. Raises Unreadable."""
    found: dict[str, Series] = {}
    unwanted: set[str] = set()
    try:
        for sample in samples_in(path):
            if sample.name not in found:
                if sample.name in unwanted or len(found) >= MAX_NAMES:
                    continue
                if not wanted(sample.name):
                    unwanted.update([sample.name] if len(unwanted) < MAX_NAMES else [])
                    continue
                found[sample.name] = Series(keep_curves)
            found[sample.name].add(sample)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    return found


def samples_in(path: Path) -> Iterator[Sample]:
    if "tfevents" in path.name:
        from gpu_repro.readers.events import event_samples  # protobuf is slow to import

        return event_samples(path)
    with open_text(path) as file:
        start = file.read(4096).lstrip()
    if not start:
        raise Unreadable("is empty")
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl") or (suffix not in (".csv", ".tsv") and start.startswith(("{", "[")))
    return json_samples(path) if is_json else table_samples(path)
