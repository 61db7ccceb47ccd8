"""Correct what fails the schema but has only one meaning.

That is another letter case, a quoted number, a decimal comma, or a section that was left empty.
"""

import re
import unicodedata
from typing import Any

from jsonschema import ValidationError

from gpu_repro.spec.yaml_document import Document, KeyPath, parse_number

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")  # 1,000 may be a thousand


def coerce(document: Document, error: ValidationError) -> bool:
    """Correct the value that a validation error is about, in place, if possible. Return whether anything changed."""
    path, value = tuple(error.absolute_path), error.instance
    if not isinstance(error.schema, dict) or not _is_still_at(document, path, value):
        return False
    if error.validator == "additionalProperties" and isinstance(value, dict):
        return _rename_keys(document, path, value, error.schema["properties"])
    if not path:
        return False
    parent = document.value(path[:-1])
    if value is None and len(path) == 1 and "null" not in expected_types(error):  # a section that was left empty
        del parent[path[-1]]
        document.typed.pop(path, None)
        return True
    intended = _intended_value(document.text(path), error) if isinstance(value, str | int | float) else None
    if intended is None or (intended == value and type(intended) is type(value)):
        return False
    parent[path[-1]] = intended
    return True


def expected_types(error: ValidationError) -> list[str]:
    """Return the JSON types that the schema allows where the error is."""
    types = error.schema.get("type", []) if isinstance(error.schema, dict) else []
    return [types] if isinstance(types, str) else list(types)


def _is_still_at(document: Document, path: KeyPath, value: object) -> bool:
    """Return whether `value` is still at `path`, after the corrections for earlier errors."""
    try:
        return document.value(path) is value
    except LookupError:  # a key above it has been renamed
        return False


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _intended_value(typed: str, error: ValidationError) -> object:
    """Return the number, boolean, list or choice that `typed` stands for where the error is, or None."""
    schema: Any = error.schema
    text = _normalized(typed)
    types = expected_types(error)
    choices = schema.get("enum", ())
    parsed = parse_number(text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text)
    if parsed is not None and ({"number", "integer"} & set(types) or parsed in choices):
        return parsed
    if types == ["boolean"]:
        return BOOLEANS.get(text)
    if types == ["array"] and schema.get("items", {}).get("type") == "integer":  # seeds: 1, 2, 3
        numbers = [parse_number(word) for word in re.split(r"[,; ]+", text)]
        may_be_thousands = re.search(r",\d{3}\b", text)
        return None if None in numbers or may_be_thousands else numbers
    word = re.sub("[_ ]", "-", text)
    return word if word in choices else None


def _rename_keys(document: Document, path: KeyPath, mapping: dict[str, Any], known: dict[str, Any]) -> bool:
    """Rename the keys that differ from a known key only in case or dashes. Return whether there were any."""
    renamed: dict[str, str] = {}
    for key in list(mapping):
        name = _normalized(key).replace("-", "_")
        if key not in known and name in known and name not in mapping:
            mapping[name] = mapping.pop(key)
            renamed[key] = name
    if renamed:
        _rename_paths(document.lines, path, renamed)
        _rename_paths(document.typed, path, renamed)
    return bool(renamed)


def _rename_paths(by_path: dict[KeyPath, Any], parent: KeyPath, renamed: dict[str, str]) -> None:
    """Move the entries at and below renamed keys of `parent` to their new paths."""
    depth = len(parent)
    for old in list(by_path):
        if len(old) > depth and old[:depth] == parent and (key := str(old[depth])) in renamed:
            new: KeyPath = (renamed[key],)
            by_path[parent + new + old[depth + 1 :]] = by_path.pop(old)
