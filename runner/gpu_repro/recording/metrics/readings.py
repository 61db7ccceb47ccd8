"""Read a run's declared and undeclared metrics from its log and its files, before its directory is deleted."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_kinds import loosely, why_no_result
from gpu_repro.recording import ONE_AT_A_TIME
from gpu_repro.recording.metrics.log_patterns import MatchedNumber, labels_in, search_log, search_text_file
from gpu_repro.recording.metrics.series import MAX_SERIES, Sample, Series, group_samples, without_position
from gpu_repro.recording.metrics.sources import short_name, source_for, stable_file_name, worth_searching
from gpu_repro.recording.written_files import FileStates, matching, path_sort_key, written
from gpu_repro.spec.model import Metric
from gpu_repro.util.text import shorten, some

MAX_FILES_PER_METRIC = 1000
MAX_UNDECLARED_FILES = 1000
MAX_UNDECLARED_BYTES = 256 << 20  # of one file
MAX_LISTED = 20  # in an error message


@dataclass(frozen=True)
class Reading:
    """A metric as one run wrote it: its value and when it appeared, or why there is none."""

    value: float | None = None
    log_offset: int | None = None  # for a metric in the log: where its last value ends
    written: float | None = None  # for a metric in files: their latest modification time
    missing: str = ""  # why there is no value
    curves: tuple[Sequence[float], ...] = ()  # for each file: its last value, or its whole curve if asked for
    digest: str = ""  # of every value that counts, whether or not it was kept
    schedule: str = ""  # a digest of the steps at which they were logged
    last_step: str = ""  # the last of those, as text
    unordered: int = 0  # a checksum of all values, in any order
    source: str = ""  # the name of the file

    def differs_from(self, other: "Reading") -> bool:
        """Return whether any value that counts differs. NaN equals NaN here."""
        return (repr(self.value), self.digest) != (repr(other.value), other.digest)


class _FileSeries(NamedTuple):
    """A metric's series, and the file that it came from."""

    path: Path
    series: Series


def read_metric(
    metric: Metric, log: Path, cwd: Path, before: FileStates | None, well_known: Sequence[Path] = ()
) -> Reading:
    """Read a declared metric, whose placeholders are filled. If that fails, the reading's `missing` says why.

    `before` has the metric's files as they were when the run began. `well_known` lists the well-known files that the
    run wrote, for a metric with neither a `file` nor a `pattern`.
    """
    try:
        if metric.file is not None:
            return _read_from_files(metric, files_written(metric.file, cwd, before or {}, MAX_FILES_PER_METRIC))
        if metric.pattern is not None:
            return _read_from_log(metric, metric.pattern, log, well_known)
        if not well_known:
            raise Unreadable("the run wrote none of the well-known metric files; give it a `file` or a `pattern`")
        return _read_from_files(metric, well_known[-MAX_FILES_PER_METRIC:])
    except Unreadable as error:
        return Reading(missing=str(error))
    except OSError as error:
        return Reading(missing=f"{os.path.basename(error.filename or 'its file')} cannot be read: {error.strerror}")


class Undeclared(NamedTuple):
    """The numbers in a run's well-known files."""

    readings: dict[str, Reading]
    unread: dict[str, str]  # why, by the name of a file or of a group of metrics


def find_metrics(well_known: Sequence[Path]) -> Undeclared:
    """Read every number in the well-known files. The spec did not ask for these, so no file is an error."""
    by_name: dict[str, list[_FileSeries]] = {}
    unread: dict[str, str] = {}
    paths = worth_searching(well_known)
    if len(paths) > MAX_UNDECLARED_FILES:
        unread["further metric files"] = f"we read only the last {MAX_UNDECLARED_FILES:,}"
    for path in paths[-MAX_UNDECLARED_FILES:]:
        try:
            if path.stat().st_size > MAX_UNDECLARED_BYTES:
                raise Unreadable(f"is larger than {MAX_UNDECLARED_BYTES >> 20} MiB")
            in_file = _read_series(path, lambda name: True)
        except (Unreadable, OSError) as error:
            unread[stable_file_name(path.name)] = f"it {error if isinstance(error, Unreadable) else 'cannot be read'}"
            continue
        for name, series in in_file.items():
            if series.last is not None:
                by_name.setdefault(short_name(name), []).append(_FileSeries(path, series))
        if len(in_file) >= MAX_SERIES:
            unread[f"further metrics in {stable_file_name(path.name)}"] = f"we read only the first {MAX_SERIES:,}"
    return Undeclared({name: _combine(found, every_value_counts=True) for name, found in by_name.items()}, unread)


def files_written(pattern: str, cwd: Path, before: FileStates, limit: int) -> list[Path]:
    """Return the files that match a glob and that the run wrote. Raises Unreadable for none, or more than `limit`."""
    name = os.path.basename(pattern.rstrip("/"))
    now = matching(pattern, cwd)
    if not now:
        raise Unreadable(f"the run wrote no {name}")
    paths = written(now, before)
    if not paths:
        raise Unreadable(f"{name} was there before the run, which did not write it")
    if len(paths) > limit:
        raise Unreadable(f"{name} stands for more than {limit:,} files")
    return paths


def _read_from_log(metric: Metric, pattern: str, log: Path, well_known: Sequence[Path]) -> Reading:
    """Read a metric from what the script printed."""
    series, last_offset = _series_of_matches(metric, search_log(pattern, log))
    if series is None:
        names = _list_names([*labels_in(log), *sorted(find_metrics(well_known).readings, key=_is_no_result)])
        raise Unreadable(f"its pattern matches no line of the script's output; the numbers that did appear: {names}")
    return _combine([_FileSeries(log, series)], metric.curve, last_offset)


def _read_from_files(metric: Metric, paths: Sequence[Path]) -> Reading:
    """Read a metric, by its pattern or its key, from each of the files that has it."""
    key = metric.key or metric.name
    found: list[_FileSeries] = []
    errors: list[str] = []
    for path in paths:
        try:
            if metric.pattern:
                series, _ = _series_of_matches(metric, search_text_file(metric.pattern, path))
            else:
                series = _series_of_key(key, path, metric.curve)
        except Unreadable as error:
            if metric.file is not None:
                raise
            errors.append(str(error))  # a well-known file may have nothing to do with this metric
            continue
        if series is not None:
            found.append(_FileSeries(path, series))
    if found:
        return _combine(found, metric.curve)

    file_names = list(dict.fromkeys(path.name for path in paths))
    place = " or ".join(file_names[:3])
    if metric.pattern:
        names = _list_names(labels_in(paths[-1]))
        raise Unreadable(f"its pattern matches no line of {place}; the numbers that did appear: {names}")
    if errors:
        raise Unreadable(errors[0])
    raise Unreadable(f"{place} has no key '{key}'; its numbers are: {_list_names(_numeric_keys(paths))}")


def _series_of_matches(metric: Metric, matches: Iterable[MatchedNumber]) -> tuple[Series | None, int | None]:
    """Return the series of a pattern's matches and the offset of the last, or None for both if there is no match."""
    series = Series(metric.curve)
    last_offset = None
    try:
        for match in matches:
            series.add(Sample(metric.name, match.text))
            last_offset = match.end
    except Unreadable as error:
        raise Unreadable(f"its pattern {error}") from None
    if series.error:
        raise Unreadable(f"what its pattern matched {series.error}")
    if last_offset is None:
        return None, None
    return series, last_offset


def _series_of_key(key: str, path: Path, keep_curve: bool) -> Series | None:
    """Return the series that `key` names in a file, or None. An exact name wins over one that is spelt differently."""

    def may_be_meant(name: str) -> bool:
        plain = without_position(name)
        return name == key or loosely(key) in (loosely(plain), loosely(short_name(plain)))

    try:
        candidates = _read_series(path, may_be_meant, keep_curve)
    except Unreadable as error:
        raise Unreadable(f"{path.name} {error}") from None
    if not candidates:
        return None
    if key in candidates:
        series = candidates[key]
    elif len(candidates) == 1:
        (series,) = candidates.values()
    else:
        raise Unreadable(f"'{key}' in {path.name} may be any of {_list_names(candidates)}; name one as its `key`")
    if series.error:
        raise Unreadable(f"'{key}' in {path.name} {series.error}")
    return series


def _read_series(path: Path, wanted: Callable[[str], bool], keep_curves: bool = False) -> dict[str, Series]:
    """Return the series of the wanted names in a metric file of any format. Raises Unreadable."""
    try:
        with ONE_AT_A_TIME:
            return group_samples(source_for(path).samples(path), wanted, keep_curves)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None


def _numeric_keys(paths: Sequence[Path]) -> list[str]:
    """Return the names that have numbers in the last few files, with timings and the like at the end."""
    names = []
    for path in paths[-MAX_LISTED:]:
        for name, series in _read_series(path, lambda name: True).items():
            if series.last is not None:
                names.append(short_name(name))
    return sorted(names, key=_is_no_result)


def _is_no_result(name: str) -> bool:
    return why_no_result(name) is not None


def _list_names(names: Iterable[str]) -> str:
    return some([shorten(name, 60) for name in dict.fromkeys(names)], MAX_LISTED) or "none"


def _combine(found: Sequence[_FileSeries], every_value_counts: bool, log_offset: int | None = None) -> Reading:
    """Make one reading of a metric's series in several files. Unless every value counts, only each file's last does."""

    def order(item: _FileSeries) -> tuple[list[str], int, str, str]:
        # Ranks write files whose names differ only in a process id, so their content has to order them.
        return path_sort_key(item.path), item.series.count, item.series.value.hex(), item.series.values_digest

    ordered = sorted(found, key=order)
    all_series = [item.series for item in ordered]
    return Reading(
        value=all_series[-1].value,
        log_offset=log_offset,
        written=max(item.path.stat().st_mtime for item in found) if log_offset is None else None,
        curves=tuple(series.curve or (series.value,) for series in all_series),
        digest=_digest(series.values_digest if every_value_counts else series.value.hex() for series in all_series),
        schedule=_digest(series.steps_digest for series in all_series),
        last_step=all_series[-1].last_step,
        unordered=sum(series.values_sum for series in all_series),
        source=stable_file_name(ordered[-1].path.name),
    )


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()[:24]
