"""Read what the probe wrote. Steps are streamed from disk, so long runs take little memory."""

import json
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpu_repro.probe.protocol.settings import Site, StepUnit

FINGERPRINTED = {"initial", "batch", "input", "output", "loss", "gradients", "weights", "final", "saved"}
OPTIONAL = ("value", "non_finite", "shapes", "after")  # the last fields of an Entry
AT_EXIT = ("final", "saved")  # compared by name, after the last step


@dataclass(frozen=True)
class Note:
    kind: str
    site: Site | None
    what: str
    value: str
    step: int
    detail: Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    kind: str
    digest: str
    names: tuple[str, ...] = ()
    at: int = 0  # where the named tensors' own fingerprints begin
    value: float | None = None
    non_finite: str | None = None
    shapes: str | None = None  # a digest of them, for what a model returned
    after: int | None = None  # the step, for a checkpoint


@dataclass
class Step:
    """Step 0 holds the initial weights. One more step after the last holds the state at exit."""

    entries: list[Entry] = field(default_factory=list)
    loader: list[str] = field(default_factory=list)
    rows: Counter[str] = field(default_factory=Counter)  # samples, by the kind of line that counted them
    waited: float = 0.0  # milliseconds, for a loader
    closing: Mapping[str, Any] = field(default_factory=dict)

    def of_kind(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind]

    def digests(self, kind: str) -> list[str]:
        return [entry.digest for entry in self.entries if entry.kind == kind]

    @property
    def data(self) -> list[str]:
        """The loader's batches, if there is one: a model's input may also hold noise, or a mask."""
        return self.loader or self.digests("batch")


class Traced(NamedTuple):
    """A tensor that went into an op or came out of it."""

    address: int
    fingerprint: list[int]
    dtype: str
    shape: list[int] | None


@dataclass(frozen=True)
class Op:
    name: str
    site: Site | None
    module: str | None
    backward: bool
    numbers: int  # a checksum of its Python numbers
    inputs: tuple[Traced, ...]
    outputs: tuple[Traced, ...]


@dataclass(frozen=True)
class StepSeries:
    """One value for each step, from step 1. NaN where a step has none."""

    loss: "array[float]" = field(default_factory=lambda: array("d"))
    milliseconds: "array[float]" = field(default_factory=lambda: array("d"))
    aside: "array[int]" = field(default_factory=lambda: array("b"))  # it began with an evaluation or a checkpoint
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    waited: "array[float]" = field(default_factory=lambda: array("f"))
    clock: "array[float]" = field(default_factory=lambda: array("d"))
    log_size: "array[int]" = field(default_factory=lambda: array("q"))


@dataclass(frozen=True)
class Process:
    path: Path
    started: float = 0.0
    unit: StepUnit | None = None
    role: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, Any] = field(default_factory=dict)
    workload: Mapping[str, Any] = field(default_factory=dict)
    ended: bool = False
    stopped: bool = False
    fault: str | None = None
    has_loss: bool = False
    non_finite: tuple[int, str] | None = None
    curves: StepSeries = field(default_factory=StepSeries)

    @property
    def step_count(self) -> int:
        return len(self.curves.clock)

    @property
    def pooled(self) -> bool:
        return bool(self.role.get("pooled"))

    def steps(self) -> Iterator[Step]:
        return _assemble(_lines(self.path), self.unit)

    def ops(self) -> Iterator[Op]:
        """Only a run that traced values has any."""
        for line in _lines(self.path):
            yield from _ops(line)

    def fingerprints(self, entry: Entry) -> dict[str, int]:
        values = array("I")
        with self.path.with_suffix(".bin").open("rb") as file:
            file.seek(entry.at)
            values.frombytes(file.read(values.itemsize * len(entry.names)))
        return dict(zip(entry.names, values, strict=True))


def read_processes(folder: Path) -> list[Process]:
    return [_read_process(path) for path in sorted(folder.glob("*.jsonl"))]


def _read_process(path: Path) -> Process:
    """It reads all that is read again later, so that damage shows here and nowhere else."""
    try:
        return _with_curves(_summary(path))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
        return Process(path, fault=f"The record {path.name} is damaged: {repr(error)[:200]}")


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):  # a killed process may leave half a line; it then has no end either
                yield json.loads(line.decode())


def _ops(line: Mapping[str, Any]) -> Iterator[Op]:
    for name, site, module, backward, numbers, *tensors in line.get("ops", ()):
        inputs, outputs = (tuple(Traced(*tensor) for tensor in side) for side in tensors)
        yield Op(name, site and Site(*site), module, backward, numbers, inputs, outputs)


def _checked(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r} is no {kinds[0].__name__}")
    return value


def _summary(path: Path) -> Process:
    fields: dict[str, Any] = {}
    notes, units, tensor_bytes = [], set(), 0
    layouts: dict[int, int] = {}
    for line in _lines(path):
        match line["t"]:
            case "step":
                units.add(StepUnit(line["unit"]))
            case "note":
                site = Site(*line["site"]) if line["site"] else None
                notes.append(Note(line["kind"], site, line["what"], line["value"], line["step"], line["detail"]))
            case "names":
                layouts[line["id"]] = len([_checked(name, str) for name in line["names"]])
            case "process":
                fields["started"] = _checked(line["started"], float, int)
            case "role":
                fields["role"] = line
            case "versions" | "flags" | "workload" as kind:
                fields[kind] = _checked(line[kind], dict)
            case "end":
                fields.update(ended=True, stopped=line["stopped"])
            case "fault":
                fields["fault"] = str(line["text"]) or "It gave no reason."
            case kind if kind in FINGERPRINTED or kind == "loader":
                _checked(line["digest"], str)
            case "ops" | "reseeded":
                pass
            case kind:  # skipping it could hide a difference
                raise ValueError(f"a line is of the unknown kind {kind!r}")
        if "ops" in line:
            list(_ops(line))
        if "at" in line or ("names" in line and line["t"] != "names"):
            if _checked(line["at"], int) < 0:
                raise ValueError("an offset is negative")
            tensor_bytes = max(tensor_bytes, line["at"] + 4 * layouts[line["names"]])
    if tensor_bytes and path.with_suffix(".bin").stat().st_size < tensor_bytes:
        raise ValueError("its fingerprints are cut short")
    return Process(path, unit=max(units, key=lambda unit: unit.strength, default=None), notes=tuple(notes), **fields)


def _with_curves(process: Process) -> Process:
    if process.unit is None:
        return process
    curves, has_loss, non_finite = StepSeries(), False, None
    for number, step in enumerate(process.steps()):
        if non_finite is None and (name := next((e.non_finite for e in step.entries if e.non_finite), None)):
            non_finite = (number if step.closing else len(curves.clock), name)
        if step.closing:
            losses = [entry.value for entry in step.entries if entry.value is not None]
            has_loss = has_loss or bool(losses)
            curves.loss.append(sum(losses))
            curves.milliseconds.append(math.nan if step.closing["ms"] is None else step.closing["ms"])
            curves.aside.append(step.closing.get("aside", False))
            curves.rows.append(step.rows["loader"] or step.rows["batch"])
            curves.waited.append(step.waited)
            curves.clock.append(step.closing["clock"])
            curves.log_size.append(step.closing["log"])
    return replace(process, curves=curves, has_loss=has_loss, non_finite=non_finite)


def _assemble(lines: Iterator[dict[str, Any]], unit: StepUnit | None) -> Iterator[Step]:
    """Group lines into steps of `unit`. The probe cannot: it learns the unit only as it goes."""
    names: dict[int, tuple[str, ...]] = {}
    previous, current, final = Step(), Step(), []
    for line in lines:
        kind = line["t"]
        if kind == "names":
            names[line["id"]] = tuple(line["names"])
        elif kind == "reseeded" and unit != StepUnit.FORWARD:
            previous, current = Step(), Step()
        elif kind == "loader":
            current.loader.append(line["digest"])
            current.rows[kind] += line.get("rows", 0)
            current.waited += line.get("wait", 0)
        elif kind == "step" and line["unit"] == unit:
            yield previous
            current.closing = line
            previous, current = current, Step()
        elif kind in FINGERPRINTED and line.get("only", unit) == unit:
            if kind == "input":  # of a call without gradients: data for inference, else part of evaluating
                kind = "batch" if unit == StepUnit.FORWARD else "output"
            current.rows[kind] += line.get("rows", 0)
            layout = names[line["names"]] if "names" in line else ()
            entry = Entry(kind, line["digest"], layout, line.get("at", 0), *map(line.get, OPTIONAL))
            if kind in AT_EXIT:
                final += [entry] if previous.closing else []  # a model dropped before training is no result
            elif line.get("late") or (kind == "initial" and not previous.closing):
                previous.entries.append(entry)
            else:
                current.entries.append(entry)
    yield previous
    current.entries += final
    yield current
