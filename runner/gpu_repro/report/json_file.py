"""Write report.json, and read it back."""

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
# It cannot match inside a string, as no JSON string holds a line break.
LIST_OF_NUMBERS = re.compile(r"\[\n[-+.,0-9enul\s]+\]")


def to_json(report: Report) -> str:
    """Return the text of report.json. It is indented, but each list of numbers, such as a curve, takes one line."""
    data = to_plain(report)
    for part in (data, *(spec["report"] for spec in data.get("specs", ()))):
        if part and not part.get("specs"):  # the report of one spec has no such field
            part.pop("specs", None)
    text = json.dumps(data, indent=1, allow_nan=False)
    return LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text) + "\n"


def read_report(folder: Path) -> Report:
    """Read and validate the report.json in a folder, which may come from a fork. Raises UserError if it is invalid."""
    path = folder / "report.json"
    advice = "Name the output folder of `gpu-repro check`."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MiB.", advice)
        data = json.loads(
            path.read_bytes(), parse_constant=_finite_float, parse_float=_finite_float, parse_int=_bounded_int
        )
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
        return from_plain(Report, data, strict=False)
    except ValueError as error:
        raise UserError(f"{path} is not a report: {str(error)[:200]}", advice) from None


def _finite_float(text: str) -> float:
    """Parse a number, and refuse NaN and infinity."""
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:20]} is not a number")
    return value


def _bounded_int(text: str) -> int:
    """Parse an integer, and refuse one that is too large for a float."""
    _finite_float(text)
    return int(text)
