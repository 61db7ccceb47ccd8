"""report.json, written and read back."""

import dataclasses
import enum
import json
import math
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from gpu_repro.errors import UserError
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import SCHEMA_VERSION, Report
from gpu_repro.util.json_schema import load_schema

T = TypeVar("T")
MAX_BYTES = 50 << 20
NUMBERS = re.compile(r"\[\n[-+.,0-9enul\s]+\]")  # a curve takes one line. No JSON string holds a line break.
# Programs go by these, and they never hold a user's text.
OUR_FIELDS = {
    *("verdict", "severity", "code", "agreement", "mode", "outcome", "step_unit", "precision"),
    *("require", "seeding", "commit", "tool_version", "flags"),
}


def to_json(report: Report) -> str:
    text = json.dumps(dataclasses.asdict(report), indent=1, allow_nan=False)
    return NUMBERS.sub(lambda match: "".join(match[0].split()), text) + "\n"


def read_report(folder: Path) -> Report:
    path = folder / "report.json"
    advice = "Name the output folder of `gpu-repro check`."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MiB.", advice)
        data = json.loads(path.read_bytes(), parse_constant=_finite, parse_float=_finite, parse_int=_whole)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", advice) from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.", "Run the check again.") from None
    version = data.get("schema_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UserError(f"{path} comes from a newer gpu-repro.", "Upgrade gpu-repro to read it.")
    if mismatch := best_match(Draft202012Validator(load_schema("report")).iter_errors(data)):
        raise UserError(f"{path} is not a report: {mismatch.json_path}: {mismatch.message[:200]}", advice)
    report: Report = _build(Report, data)
    return report


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:20]} is not a number")
    return value


def _whole(text: str) -> int:
    _finite(text)
    return int(text)


def _build(kind: Any, value: Any) -> Any:
    """Turn validated JSON into the dataclass that `kind` names. Fields of later releases are skipped."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin is UnionType:
        return _build(arguments[0], value)
    if origin is tuple:
        return tuple(_build(arguments[0], item) for item in value)
    if origin is Mapping:
        return {key: _build(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{f.name: _build(f.type, value[f.name]) for f in dataclasses.fields(kind) if f.name in value})
    return (
        kind(value) if kind in (int, float) or (isinstance(kind, type) and issubclass(kind, enum.Enum)) else value
    )  # to JSON Schema, 1 and 1.0 are the same


def map_text(value: T, change: Callable[[str], str]) -> T:
    """A copy of a report, or of a part of one, in which every text that may hold a user's is changed."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, tuple):
        changed = tuple(map_text(item, change) for item in value)
    elif isinstance(value, Mapping):
        changed = {key if key in tuple(Mode) else change(key): map_text(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if field.name not in OUR_FIELDS)
        changed = dataclasses.replace(value, **{name: map_text(getattr(value, name), change) for name in names})
    return typing.cast(T, changed)
