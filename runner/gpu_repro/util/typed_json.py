"""Dataclasses to and from the values that `json` reads and writes.

msgspec converts and validates. The standard library does the text, as only it keeps NaN and lone surrogates.
"""

from array import array
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_encode)


def from_plain(kind: type[T], data: object, strict: bool = True) -> T:
    """Build a `kind` from JSON values, skipping unknown fields. Raises ValueError if they do not fit.

    Without `strict`, 1.0 is an integer, as it is in JSON Schema.
    """
    try:
        return msgspec.convert(data, kind, dec_hook=_decode, strict=strict)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _encode(value: object) -> object:
    if isinstance(value, array):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise NotImplementedError


def _decode(kind: type, value: Any) -> object:
    if kind is Path:
        return Path(value)
    raise NotImplementedError
