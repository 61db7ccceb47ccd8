"""Mend what has only one meaning: another letter case, a quoted number, a decimal comma, a section left empty."""

import re
import unicodedata
from typing import Any

from jsonschema import ValidationError

from gpu_repro.spec.yaml_document import Document, KeyPath, number

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")  # 1,000 may be a thousand


def coerce(document: Document, error: ValidationError) -> bool:
    """Returns whether it changed the document."""
    path, value = tuple(error.absolute_path), error.instance
    if not isinstance(error.schema, dict) or not _is_at(document, path, value):
        return False
    if error.validator == "additionalProperties" and isinstance(value, dict):
        return _rename_keys(document, path, value, error.schema["properties"])
    if not path:
        return False
    parent = document.value(path[:-1])
    if value is None and len(path) == 1 and "null" not in types_of(error):
        del parent[path[-1]]
        document.typed.pop(path, None)
        return True
    meant = _meant(document.text(path), error) if isinstance(value, str | int | float) else None
    if meant is None or (meant == value and type(meant) is type(value)):
        return False
    parent[path[-1]] = meant
    return True


def types_of(error: ValidationError) -> list[str]:
    types = error.schema.get("type", []) if isinstance(error.schema, dict) else []
    return [types] if isinstance(types, str) else list(types)


def _is_at(document: Document, path: KeyPath, value: object) -> bool:
    try:
        return document.value(path) is value
    except LookupError:  # a key above it has been renamed
        return False


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _meant(typed: str, error: ValidationError) -> object:
    schema: Any = error.schema
    text, types, choices = _plain(typed), types_of(error), schema.get("enum", ())
    parsed = number(text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text)
    if parsed is not None and ({"number", "integer"} & set(types) or parsed in choices):
        return parsed
    if types == ["boolean"]:
        return BOOLEANS.get(text)
    if types == ["array"] and schema.get("items", {}).get("type") == "integer":  # seeds: 1, 2, 3
        numbers = [number(word) for word in re.split(r"[,; ]+", text)]
        return None if None in numbers or re.search(r",\d{3}\b", text) else numbers
    word = re.sub("[_ ]", "-", text)
    return word if word in choices else None


def _rename_keys(document: Document, path: KeyPath, mapping: dict[str, Any], known: dict[str, Any]) -> bool:
    renamed: dict[str, str] = {}
    for key in list(mapping):
        name = _plain(key).replace("-", "_")
        if key not in known and name in known and name not in mapping:
            mapping[name], renamed[key] = mapping.pop(key), name
    if renamed:
        _move(document.lines, path, renamed)
        _move(document.typed, path, renamed)
    return bool(renamed)


def _move(places: dict[KeyPath, Any], parent: KeyPath, renamed: dict[str, str]) -> None:
    depth = len(parent)
    for old in list(places):
        if len(old) > depth and old[:depth] == parent and (key := str(old[depth])) in renamed:
            new: KeyPath = (renamed[key],)
            places[parent + new + old[depth + 1 :]] = places.pop(old)
