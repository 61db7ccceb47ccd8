"""Read a run's metrics from its log and its files, before its view is deleted."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_names import is_volatile, loosely
from gpu_repro.recording.metrics.log_patterns import catches, labels_in
from gpu_repro.recording.metrics.series import Sample, Series
from gpu_repro.recording.metrics.sources import TRAINER_LOG, read_series
from gpu_repro.recording.written_files import States, matching, order_of, written
from gpu_repro.spec.model import Metric
from gpu_repro.util.text import some

MAX_FILES = 1000  # for one metric
MAX_FOUND_FILES, MAX_FOUND_NAMES = 100, 500
MAX_FOUND_JSON, MAX_FOUND_BYTES = 20 << 20, 256 << 20  # a results.json may hold every prediction
LISTED = 20


@dataclass(frozen=True)
class Reading:
    """A metric as one run wrote it: a value with its place in time, or why there is none."""

    value: float | None = None
    log_offset: int | None = None
    written: float | None = None
    missing: str = ""
    curves: tuple[Sequence[float], ...] = ()  # for each file: its last value, or its whole curve if asked for
    digest: str = ""  # of every value that counts, whether or not it was kept
    schedule: str = ""  # a digest of the steps at which they were logged
    source: str = ""  # the name of the file

    def differs_from(self, other: "Reading") -> bool:
        return (repr(self.value), self.digest) != (repr(other.value), other.digest)


class _Source(NamedTuple):
    path: Path
    series: Series


def read_metric(metric: Metric, log: Path, cwd: Path, before: States | None, usual: Sequence[Path] = ()) -> Reading:
    """`metric` has its placeholders filled. `before` has its files as they were when the run began.

    `usual` lists the well-known files that the run wrote, for a metric that names no place of its own.
    """
    try:
        if metric.file is not None:
            return _from_files(metric, files_written(metric.file, cwd, before or {}, MAX_FILES))
        if metric.pattern is not None:
            return _from_log(metric, log, usual)
        if not usual:
            raise Unreadable("the run wrote none of the usual metric files; give it a `file` or a `pattern`")
        return _from_files(metric, usual[-MAX_FILES:])
    except Unreadable as error:
        return Reading(missing=str(error))
    except OSError as error:
        return Reading(missing=f"{os.path.basename(error.filename or 'its file')} cannot be read: {error.strerror}")


def files_written(pattern: str, cwd: Path, before: States, limit: int) -> list[Path]:
    now, name = matching(pattern, cwd), os.path.basename(pattern.rstrip("/"))
    if not now:
        raise Unreadable(f"the run wrote no {name}")
    if not (paths := written(now, before)):
        raise Unreadable(f"{name} was there before the run, which did not write it")
    if len(paths) > limit:
        raise Unreadable(f"{name} stands for more than {limit:,} files")
    return paths


def find_metrics(usual: Sequence[Path]) -> dict[str, Reading]:
    """Every number in the well-known files, but for timings and the like. Nobody asked, so nothing is an error."""
    sources: dict[str, list[_Source]] = {}
    # Each of Trainer's checkpoints repeats the log so far.
    repeated = set([path for path in usual if path.match("checkpoint-*/trainer_state.json")][:-1])
    for path in [path for path in usual if path not in repeated][-MAX_FOUND_FILES:]:
        with contextlib.suppress(Unreadable, OSError):
            if path.stat().st_size <= (MAX_FOUND_JSON if path.suffix == ".json" else MAX_FOUND_BYTES):
                for name, series in read_series(path, lambda name: not is_volatile(name)).items():
                    name = name.removeprefix(TRAINER_LOG)
                    if series.last is not None and (name in sources or len(sources) < MAX_FOUND_NAMES):
                        sources.setdefault(name, []).append(_Source(path, series))
    return {name: _reading(found, whole=True) for name, found in sources.items()}


def _from_log(metric: Metric, log: Path, usual: Sequence[Path]) -> Reading:
    series, offset = _caught(metric, log, is_log=True)
    if series is None:
        names = _listed([*labels_in(log), *find_metrics(usual)])
        raise Unreadable(f"its pattern matches no line of the script's output; the numbers that did appear: {names}")
    return _reading([_Source(log, series)], metric.curve, offset)


def _caught(metric: Metric, path: Path, is_log: bool) -> tuple[Series | None, int]:
    series, offset = Series(metric.curve), None
    try:
        for text, offset in catches(metric.pattern or "", path, is_log):  # noqa: B007
            series.add(Sample(metric.name, text))
    except Unreadable as error:
        raise Unreadable(f"its pattern {error}") from None
    if series.fault:
        raise Unreadable(f"what its pattern caught {series.fault}")
    return None if offset is None else series, offset or 0


def _from_files(metric: Metric, paths: Sequence[Path]) -> Reading:
    key, sources, faults = metric.key or metric.name, [], []
    for path in paths:
        try:
            series = _caught(metric, path, is_log=False)[0] if metric.pattern else _keyed(key, path, metric.curve)
        except Unreadable as error:
            if metric.file is not None:
                raise
            faults.append(str(error))  # of a file that may have nothing to do with this metric
        else:
            sources += [_Source(path, series)] if series else []
    if sources:
        return _reading(sources, metric.curve)
    place = " or ".join(list(dict.fromkeys(path.name for path in paths))[:3])
    if metric.pattern:
        names = _listed(labels_in(paths[-1]))
        raise Unreadable(f"its pattern matches no line of {place}; the numbers that did appear: {names}")
    raise Unreadable(faults[0] if faults else f"{place} has no key '{key}'; its numbers are: {_numbers_in(paths)}")


def _keyed(key: str, path: Path, curve: bool) -> Series | None:
    def fits(name: str) -> bool:
        return loosely(key) in (loosely(name), loosely(name.removeprefix(TRAINER_LOG)))

    try:
        found = read_series(path, lambda name: fits(name.partition(" (column ")[0]) or name == key, curve)
    except Unreadable as error:
        raise Unreadable(f"{path.name} {error}") from None
    if key not in found and len(found) > 1:
        raise Unreadable(f"'{key}' in {path.name} may be any of {_listed(found)}; name one as its `key`")
    series = found.get(key) or next(iter(found.values()), None)
    if series and series.fault:
        raise Unreadable(f"'{key}' in {path.name} {series.fault}")
    return series


def _numbers_in(paths: Sequence[Path]) -> str:
    names = []
    for path in paths[-LISTED:]:
        names += [name for name, series in read_series(path, lambda _: True).items() if series.last is not None]
    return _listed(sorted((name.removeprefix(TRAINER_LOG) for name in names), key=is_volatile))


def _listed(names: Iterable[str]) -> str:
    return some([name[:60] for name in dict.fromkeys(names)], LISTED) or "none"


def _reading(sources: Sequence[_Source], whole: bool, log_offset: int | None = None) -> Reading:
    """`whole` makes every value count, and not only each file's last."""
    # Ranks write files whose names differ only in a process id, so their content has to order them.
    ordered = sorted(sources, key=lambda s: (order_of(s.path), s.series.count, s.series.value.hex(), s.series.digest))
    every = [source.series for source in ordered]
    return Reading(
        value=every[-1].value,
        log_offset=log_offset,
        written=max(source.path.stat().st_mtime for source in sources) if log_offset is None else None,
        curves=tuple(series.curve or (series.value,) for series in every),
        digest=_joined(series.digest if whole else series.value.hex() for series in every),
        schedule=_joined(series.steps.hexdigest() for series in every),
        source=ordered[-1].path.name,
    )


def _joined(texts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()[:24]
