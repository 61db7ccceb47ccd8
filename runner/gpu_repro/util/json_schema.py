"""The JSON Schemas that ship with the package."""

import functools
import json
from pathlib import Path
from typing import Any


@functools.cache
def load_schema(name: str) -> dict[str, Any]:
    """Return the schema in schemas/NAME.schema.json. It is cached, so callers must not change it."""
    path = Path(__file__).parents[1] / "schemas" / f"{name}.schema.json"
    schema: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return schema
