"""The kinds of file that metrics are read from.

To add one, write a module in this package that defines `SOURCE`, and add its name to `SOURCE_MODULES`. Every module
is imported in every check, so import a slow library inside the function that needs it.
"""

import functools
import importlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.recording.metrics.series import Sample

# The first source that reads a file gets it.
SOURCE_MODULES = (
    "tensorboard",
    "huggingface_trainer",
    "json_files",
    "csv_files",  # last, because it takes any file
)

# How scripts name a metric file, whatever its format: results, eval_results, metrics, history and so on.
WELL_KNOWN_STEM = r"(\w+_)?(results|metrics|history)"


@dataclass(frozen=True)
class MetricSource:
    """One kind of metric file. The first three fields are all that most sources need."""

    # A regular expression for the file names that are read without an entry in the spec. Case is ignored.
    well_known_names: str
    # Whether a file is of this kind.
    reads: Callable[[Path], bool]
    # Every value in a file, in the order in which it was logged. Raises Unreadable.
    samples: Callable[[Path], Iterator[Sample]]
    # Given all the well-known files of a run, those that are not worth searching for undeclared metrics.
    skipped_files: Callable[[Sequence[Path]], Iterable[Path]] = lambda paths: ()
    # A start of metric names that specs may leave out, and that reports do leave out.
    optional_prefix: str = ""
    # A regular expression for the part of a file's name that differs from run to run. Dates and ids need none.
    run_specific_part: str = ""
    # Whether every file holds clock times. If so, an unreadable one under `outputs` cannot be compared by its bytes.
    has_timestamps: bool = False


@functools.cache
def all_sources() -> tuple[MetricSource, ...]:
    """Import the modules in SOURCE_MODULES and return their sources, in order."""
    return tuple(importlib.import_module(f"{__name__}.{module}").SOURCE for module in SOURCE_MODULES)


def source_for(path: Path) -> MetricSource:
    """Return the source that reads this file."""
    return next(source for source in all_sources() if source.reads(path))


def is_well_known(file_name: str) -> bool:
    """Return whether a file of this name is read without an entry in the spec."""
    return any(re.fullmatch(source.well_known_names, file_name, re.IGNORECASE) for source in all_sources())


def worth_searching(well_known: Sequence[Path]) -> list[Path]:
    """Return the well-known files in which to look for undeclared metrics."""
    skipped = {path for source in all_sources() for path in source.skipped_files(well_known)}
    return [path for path in well_known if path not in skipped]


def stable_file_name(file_name: str) -> str:
    """Return a file's name without the part that its format makes different in every run."""
    for source in all_sources():
        if source.run_specific_part:
            file_name = re.sub(source.run_specific_part, "", file_name)
    return file_name


def short_name(name: str) -> str:
    """Return a metric's name without an optional prefix.

    Every source's prefix applies to every file, because scripts copy a library's log into files of their own.
    """
    for source in all_sources():
        name = name.removeprefix(source.optional_prefix)
    return name
