"""Numbers as scripts and spreadsheets write them."""

import re
import unicodedata

from gpu_repro.errors import Unreadable

MAX_LENGTH = 200
WRAPPED = re.compile(r"[\w.]*(?:tensor|array|float\d*)\(\[?([^,()\[\]]+)\]?(?:, .*)?\)", re.IGNORECASE)
GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+(?:[{}]\d+)?"
SPACED, ENGLISH, CONTINENTAL = (re.compile(GROUPED.format(*marks)) for marks in (("' ", ".,"), ",.", ".,"))
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_number(value: object, decimal_comma: bool = False) -> float:
    """A percentage keeps its scale: "93.5%" is 93.5. `decimal_comma` says how to take "1,234"."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise Unreadable(f"is {_shown(value)}, not a number")
    try:
        return float(value)
    except OverflowError:
        raise Unreadable("is too large a number") from None
    except ValueError:
        text = _bare(str(value))
    if AMBIGUOUS.fullmatch(text) and not decimal_comma:
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise Unreadable(f"is {text!r}, which may be {either}; write it without the comma")
    try:
        return float(_with_point(text))
    except ValueError:
        raise Unreadable(f"is {_shown(value)}, not a number") from None


def is_number(value: object) -> bool:
    try:
        read_number(value, decimal_comma=True)
    except Unreadable:
        return False
    return True


def _bare(text: str) -> str:
    if len(text) > MAX_LENGTH:
        return ""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    # A pattern such as (\S+) also takes the quotes around a number, and the punctuation after it.
    text = text.strip().rstrip(".,;}").strip("'\" ")
    if wrapped := WRAPPED.fullmatch(text):
        return wrapped[1]
    if text.startswith("(") and text.endswith(")"):
        return text  # a negative amount to a spreadsheet, and a positive one to a script
    return text.lstrip("[").rstrip(")]%.,; ")


def _with_point(text: str) -> str:
    if SPACED.fullmatch(text):
        text = re.sub("[' ]", "", text)
    elif ENGLISH.fullmatch(text) and not AMBIGUOUS.fullmatch(text):
        text = text.replace(",", "")
    elif CONTINENTAL.fullmatch(text) and ("," in text or text.count(".") > 1):
        text = text.replace(".", "")
    return text.replace(",", ".")


def _shown(value: object) -> str:
    return repr(value[:40]) if isinstance(value, str) else "null" if value is None else str(value).lower()[:40]
