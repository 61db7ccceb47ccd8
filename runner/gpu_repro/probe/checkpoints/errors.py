"""Why a file cannot be split into its values."""

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterator

# What the parsers raise for a damaged file. A damaged pickle can hold any type in any place.
PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    MemoryError,
    ArithmeticError,
)


class CannotRead(Exception):
    """A file cannot be read. The message says why, in words that follow its name."""


class CannotSplit(CannotRead):
    """A file is too large or too unusual to be split into its values. Its bytes may still be compared."""

    def __init__(self) -> None:
        super().__init__("holds too many objects to be read in the memory that we allow")


@contextlib.contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn whatever reading a file raises into CannotRead."""
    try:
        yield
    except OSError as error:
        raise CannotRead(f"cannot be read: {error.strerror or error}") from None
    except PARSE_ERRORS as error:
        # Not the error's text, which may quote any amount of the file.
        raise CannotRead(f"is damaged, or was not written to its end ({type(error).__name__})") from None
