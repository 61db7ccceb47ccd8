"""Parse numbers as scripts and spreadsheets write them."""

import re
import unicodedata

from gpu_repro.errors import Unreadable
from gpu_repro.util.text import shorten

MAX_LENGTH = 200
# tensor(0.5, device='cuda:0'), np.float32(0.5), array([0.5])
SCALAR_REPR = re.compile(r"[\w.]*(?:tensor|array|float\d*)\(\[?([^,()\[\]]+)\]?(?:, .*)?\)", re.IGNORECASE)
SPACE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[' ]\d{3})+(?:[.,]\d+)?")  # 1 234,5 or 1'234.5
COMMA_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")  # 1,234.5
POINT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")  # 1.234,5
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,234


def read_number(value: object, decimal_comma: bool = False) -> float:
    """Return the number that `value` stands for, or raise Unreadable.

    A percentage keeps its scale: "93.5%" is 93.5. "1,234" is 1.234 with `decimal_comma`, and an error without.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise Unreadable(f"is {_describe(value)}, not a number")
    try:
        return float(value)
    except OverflowError:
        raise Unreadable("is too large a number") from None
    except ValueError:
        text = _unwrap(str(value))
    if AMBIGUOUS.fullmatch(text) and not decimal_comma:
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise Unreadable(f"is {text!r}, which may be {either}; write it without the comma")
    try:
        return float(_normalize_separators(text))
    except ValueError:
        raise Unreadable(f"is {_describe(value)}, not a number") from None


def is_number(value: object) -> bool:
    """Return whether `value` is a number in any of the forms that `read_number` takes."""
    try:
        read_number(value, decimal_comma=True)
    except Unreadable:
        return False
    return True


def _unwrap(text: str) -> str:
    """Remove what surrounds a number: quotes, brackets, punctuation, a percent sign or `tensor(...)`."""
    if len(text) > MAX_LENGTH:
        return ""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    # A pattern such as (\S+) also takes the quotes around a number, and the punctuation after it.
    text = text.strip().rstrip(".,;}").strip("'\" ")
    if scalar := SCALAR_REPR.fullmatch(text):
        return scalar[1]
    if text.startswith("(") and text.endswith(")"):
        return text  # left to fail: it is negative to a spreadsheet, and positive to a script
    return text.lstrip("[").rstrip(")]%.,; ")


def _normalize_separators(text: str) -> str:
    """Remove thousands separators, and turn a decimal comma into a point."""
    if SPACE_GROUPED.fullmatch(text):
        text = re.sub("[' ]", "", text)
    elif COMMA_GROUPED.fullmatch(text) and not AMBIGUOUS.fullmatch(text):
        text = text.replace(",", "")
    elif POINT_GROUPED.fullmatch(text) and ("," in text or text.count(".") > 1):
        text = text.replace(".", "")
    return text.replace(",", ".")


def _describe(value: object) -> str:
    """Return a value for an error message, shortened, and spelt as in JSON."""
    if isinstance(value, str):
        return repr(shorten(value, 40))
    return "null" if value is None else shorten(str(value), 40).lower()
