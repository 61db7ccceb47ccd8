"""Read the record of one process. Steps are streamed from disk, so long runs take little memory."""

import itertools
import json
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from gpu_repro.probe.protocol.events import EVENTS, Event
from gpu_repro.probe.protocol.record import (
    FINGERPRINT_BYTES,
    LINES,
    READABLE_VERSIONS,
    RECORD_VERSION,
    Fingerprint,
    Flags,
    Line,
    LineValue,
    LineValues,
    ProbeFault,
    ProcessEnd,
    ProcessStart,
    Reseeded,
    Role,
    Saved,
    SavedNames,
    StepEnd,
    TensorNames,
    Tensors,
    TracedOp,
    TracedOps,
    Versions,
    WorkloadFacts,
    WorkloadSummary,
)
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.recording.model_use import ModelUse, model_use_of
from gpu_repro.util.text import shorten
from gpu_repro.util.typed_json import from_plain

AT_EXIT = (Tensors.FINAL, Tensors.SAVED)  # compared by name, after the last step
Span = tuple[int, int]  # the bytes at which some lines begin and end


@dataclass(frozen=True)
class Entry:
    """A fingerprint within a step, with the names of its tensors looked up."""

    kind: Tensors
    digest: str
    names: tuple[str, ...] = ()
    at: int = 0  # where the named tensors' own fingerprints begin
    value: float | None = None
    non_finite: str | None = None
    shapes: str | None = None  # a digest of them, for what a model returned
    model: str = ""  # the one that was called, for its input and its output


@dataclass
class Step:
    """All that was recorded in one step.

    Step 0 holds the initial weights. One more step after the last holds the state at exit.
    """

    entries: list[Entry] = field(default_factory=list)
    # Calls whose output the script drops, and all that came before it seeded torch and began to train.
    discarded: list[Entry] = field(default_factory=list)
    loader: list[str] = field(default_factory=list)  # digests of the loader's batches
    rows: Counter[Tensors] = field(default_factory=Counter)  # samples, by the kind of line that counted them
    waited: float = 0.0  # milliseconds, for a loader
    end: StepEnd | None = None  # None for step 0 and for the state at exit

    def of_kind(self, kind: Tensors) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind]

    def digests(self, kind: Tensors) -> list[str]:
        return [entry.digest for entry in self.entries if entry.kind == kind]

    @property
    def data(self) -> list[str]:
        """Digests of the step's data. The loader's come first, as a model's input may also hold noise or a mask."""
        return self.loader or self.digests(Tensors.BATCH)


@dataclass(frozen=True)
class StepSeries:
    """Numbers that every step has, as compact arrays that start at step 1."""

    loss: "array[float]" = field(default_factory=lambda: array("d"))  # NaN where a step has none
    has_loss: "array[int]" = field(default_factory=lambda: array("b"))  # tells that from a loss that is NaN
    milliseconds: "array[float]" = field(default_factory=lambda: array("d"))  # NaN where it was not timed
    aside: "array[int]" = field(default_factory=lambda: array("b"))  # it began with an evaluation or a checkpoint
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    waited: "array[float]" = field(default_factory=lambda: array("f"))
    clock: "array[float]" = field(default_factory=lambda: array("d"))
    log_size: "array[int]" = field(default_factory=lambda: array("q"))

    def losses(self) -> "array[float]":
        """The losses of the steps that have one. A second optimizer's step, for one, has none of its own."""
        return array("d", itertools.compress(self.loss, self.has_loss))

    def append(self, step: Step, end: StepEnd) -> None:
        losses = [entry.value for entry in step.entries if entry.value is not None]
        self.loss.append(sum(losses) if losses else math.nan)
        self.has_loss.append(bool(losses))
        self.milliseconds.append(math.nan if end.ms is None else end.ms)
        self.aside.append(end.aside)
        loaded, trained = step.rows[Tensors.LOADER], step.rows[Tensors.BATCH]
        self.rows.append(trained or loaded if end.aside else loaded or trained)  # an evaluation loads samples too
        self.waited.append(step.waited)
        self.clock.append(end.clock)
        self.log_size.append(end.log)


@dataclass(frozen=True)
class Process:
    """One Python process of a run, as its record describes it."""

    path: Path
    started: float = 0.0
    test: str | None = None  # under pytest, each test has records of its own
    unit: StepUnit | None = None  # None if it took no step
    role: Role = field(default_factory=Role)
    events: tuple[Event, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, bool | str] = field(default_factory=dict)
    workload: WorkloadFacts = field(default_factory=WorkloadFacts)
    ended: bool = False
    stopped: bool = False  # by the step limit
    has_saves: bool = False
    fault: str | None = None  # why the record cannot be used
    non_finite: tuple[int, str] | None = None  # the first step and tensor
    series: StepSeries = field(default_factory=StepSeries)
    keeps_outputs: bool = False  # the script uses the output of some call
    discarded_count: bool = False  # the run has nothing else to go by, so even outputs that it drops are its result
    width: int = FINGERPRINT_BYTES  # of a tensor's fingerprint on disk
    spans: tuple[Span, ...] | None = None  # the lines to read, if not all

    @property
    def pid(self) -> int:
        """A record's name begins with the time and the process id."""
        return int(self.path.stem.split("-")[1])

    @property
    def step_count(self) -> int:
        return len(self.series.clock)

    @property
    def has_loss(self) -> bool:
        return any(self.series.has_loss)

    @property
    def trains(self) -> bool:
        return self.unit in (StepUnit.BACKWARD, StepUnit.OPTIMIZER)

    @property
    def pooled(self) -> bool:
        return self.role.pooled

    @cached_property
    def use(self) -> ModelUse:
        return model_use_of(self)

    def steps(self) -> Iterator[Step]:
        return _group_into_steps(_lines(self.path, self.spans), self.unit, self.discarded_count)

    def ops(self) -> Iterator[TracedOp]:
        """The ops that were traced. Only a run with `Instruments.hash_ops` has any."""
        for line in _lines(self.path):
            if isinstance(line, TracedOps):
                yield from line.ops

    def line_values(self) -> list[LineValue]:
        """The executions of the user's statements. Only a run with `Instruments.trace_python` has any."""
        return [value for line in _lines(self.path) if isinstance(line, LineValues) for value in line.values]

    def saves(self) -> Iterator[Saved | SavedNames]:
        lines = _lines(self.path) if self.has_saves else ()
        return (line for line in lines if isinstance(line, Saved | SavedNames))

    def fingerprints(self, entry: Entry) -> dict[str, int]:
        """The fingerprint of each tensor of an entry, by name."""
        return dict(zip(entry.names, array("I", self.fingerprint_bytes(entry)), strict=True))

    def fingerprint_bytes(self, entry: Entry) -> bytes:
        with self.path.with_suffix(".bin").open("rb") as file:
            file.seek(entry.at)
            data = file.read(self.width * len(entry.names))
        return data if self.width == FINGERPRINT_BYTES else array("I", array("H", data).tolist()).tobytes()


def read_processes(folder: Path) -> list[Process]:
    """Read the records in a run folder, in the order in which their processes started."""
    return [read_process(path) for path in sorted(folder.glob("*.jsonl"))]


def read_process(path: Path, spans: tuple[Span, ...] | None = None) -> Process:
    """Read and validate a whole record, so that damage shows here, as a `fault`, and in no later stage."""
    try:
        return _with_series(_summary(path, spans))
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, OSError) as error:
        return Process(path, fault=f"The record {path.name} is damaged: {shorten(repr(error), 200)}")


def _lines(path: Path, spans: tuple[Span, ...] | None = None) -> Iterator[Line | Event]:
    """Parse a record. A line of an unknown kind raises, because skipping it could hide a difference."""
    with path.open("rb") as file:
        for text in file if spans is None else _lines_within(file, spans):
            if not text.endswith(b"\n"):  # a killed process may leave half a line; it then has no end either
                return
            line = json.loads(text.decode())
            if line["t"] == "note":
                kind = EVENTS[line["kind"]]
                yield from_plain(kind, kind.fields_in(line))
            else:
                yield from_plain(LINES[line["t"]], line)


def _lines_within(file: BinaryIO, spans: tuple[Span, ...]) -> Iterator[bytes]:
    for start, end in spans:
        file.seek(start)
        yield from file.read(end - start).splitlines(keepends=True)


def _summary(path: Path, spans: tuple[Span, ...] | None) -> Process:
    """Collect all that a record says about its process as a whole."""
    lines = _lines(path, spans)
    start = next(lines, None)
    if start is None:
        return Process(path)
    if not isinstance(start, ProcessStart):
        raise ValueError("it does not begin with its version")
    if start.version not in READABLE_VERSIONS:
        return Process(path, fault=f"The record {path.name} has version {start.version}, and we read {RECORD_VERSION}.")

    process = Process(path, start.started, start.test, width=start.width, spans=spans)
    events: list[Event] = []
    units: set[StepUnit] = set()
    tensor_counts: dict[int, int] = {}
    part_counts: dict[int, int] = {}
    bytes_needed = 0
    for line in lines:
        match line:
            case Fingerprint() if line.names is not None:
                if line.at < 0:
                    raise ValueError("an offset is negative")
                bytes_needed = max(bytes_needed, line.at + start.width * tensor_counts[line.names])
            case Fingerprint(t=Tensors.OUTPUT, discarded=False) if not process.keeps_outputs:
                process = replace(process, keeps_outputs=True)
            case StepEnd():
                units.add(line.unit)
            case Event():
                events.append(line)
            case TensorNames():
                tensor_counts[line.id] = len(line.names)
            case SavedNames():
                part_counts[line.id] = len(list(zip(line.names, line.layouts, strict=True)))
                process = replace(process, has_saves=True)
            case Saved() if part_counts[line.names] != line.digest.count(",") + bool(line.digest):
                raise ValueError("a save lacks digests")
            case Role():
                process = replace(process, role=line)
            case Versions():
                process = replace(process, versions=line.versions)
            case Flags():
                process = replace(process, flags=line.flags)
            case WorkloadSummary():
                process = replace(process, workload=line.workload)
            case ProcessEnd():
                process = replace(process, ended=True, stopped=line.stopped)
            case ProbeFault():
                process = replace(process, fault=line.text or "It gave no reason.")
    if bytes_needed and path.with_suffix(".bin").stat().st_size < bytes_needed:
        raise ValueError("its fingerprints are cut short")
    return replace(process, unit=max(units, key=lambda unit: unit.strength, default=None), events=tuple(events))


def _with_series(process: Process) -> Process:
    """Add what only a walk through the steps can tell."""
    if process.unit is None:
        return process
    series, non_finite = StepSeries(), None
    for step in process.steps():
        if step.end is not None:
            series.append(step, step.end)
        if non_finite is None and (
            name := next((entry.non_finite for entry in step.entries if entry.non_finite), None)
        ):
            non_finite = (len(series.clock), name)
    return replace(process, series=series, non_finite=non_finite)


def _group_into_steps(lines: Iterator[Line | Event], unit: StepUnit | None, keep_discarded: bool) -> Iterator[Step]:
    """Group lines into steps of `unit`. The probe cannot do that, as it learns the unit only as it goes."""
    names: dict[int, tuple[str, ...]] = {}
    # A step is given out one step late, because a `late` line still adds to it.
    previous, current = Step(), Step()
    at_exit: list[Entry] = []
    for line in lines:
        match line:
            case Fingerprint(t=Tensors.LOADER):
                current.loader.append(line.digest)
                current.rows[line.t] += line.rows
                current.waited += line.wait
            case Fingerprint() if line.only in (None, unit):
                entry = _entry(line, () if line.names is None else names[line.names], unit)
                current.rows[entry.kind] += line.rows
                has_trained = previous.end is not None
                if entry.kind in AT_EXIT:
                    if has_trained or unit is None:  # a model that was dropped before the first step is no result
                        at_exit.append(entry)
                elif line.discarded and not keep_discarded:
                    current.discarded.append(entry)
                elif line.late or (entry.kind == Tensors.INITIAL and not has_trained):
                    previous.entries.append(entry)
                else:
                    current.entries.append(entry)
            case StepEnd() if line.unit == unit:
                yield previous
                current.end = line
                previous, current = current, Step()
            case TensorNames():
                names[line.id] = line.names
            case Reseeded() if unit != StepUnit.FORWARD:
                previous, current = Step(), Step(discarded=previous.entries + current.discarded + current.entries)
    yield previous
    current.entries += at_exit
    yield current


def _entry(line: Fingerprint, names: tuple[str, ...], unit: StepUnit | None) -> Entry:
    # A model's input without gradients is the data of an inference script, and otherwise a part of evaluating.
    kind = Tensors.BATCH if (line.t, unit) == (Tensors.INPUT, StepUnit.FORWARD) else line.t
    return Entry(kind, line.digest, names, line.at, line.value, line.non_finite, line.shapes, line.model)
