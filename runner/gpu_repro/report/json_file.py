"""report.json, written and read back."""

import json
import math
import re
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from gpu_repro.errors import UserError
from gpu_repro.model.report import SCHEMA_VERSION, Report
from gpu_repro.util.json_schema import load_schema
from gpu_repro.util.typed_json import from_plain, to_plain

MAX_BYTES = 50 << 20
NUMBERS = re.compile(r"\[\n[-+.,0-9enul\s]+\]")  # a curve takes one line. No JSON string holds a line break.


def to_json(report: Report) -> str:
    text = json.dumps(to_plain(report), indent=1, allow_nan=False)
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
    try:
        return from_plain(Report, data)
    except ValueError as error:
        raise UserError(f"{path} is not a report: {str(error)[:200]}", advice) from None


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:20]} is not a number")
    return value


def _whole(text: str) -> int:
    _finite(text)
    return int(text)
