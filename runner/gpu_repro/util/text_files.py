"""Open users' text files, which may be UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gpu_repro.errors import Unreadable

MAX_LINE = 1 << 20
HEAD_BYTES = 1 << 16  # files are streamed, so their start decides the encoding
SAMPLE_LENGTH = 4096
ENCODINGS_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")


def unicode_encoding(head: bytes) -> str:
    """Return the Unicode encoding of text that starts with `head`. Only UTF-8 without a BOM is called "utf-8".

    This is not left to charset-normalizer, which judges by how much a text looks like prose. It takes some valid UTF-8
    for Windows-1252, swaps the byte order of some UTF-16, and rules an encoding out for one damaged character.
    """
    encoding = json.detect_encoding(head)
    if encoding in ENCODINGS_WITH_BOM:
        return encoding
    # UTF-16 without a BOM has a zero in every other byte. `json` looks only at the first character, which in a table
    # or a log need not be ASCII.
    sample = head[:SAMPLE_LENGTH]
    even_zeros, odd_zeros = sample[0::2].count(0), sample[1::2].count(0)
    if max(even_zeros, odd_zeros) > len(sample) / 8 > 4 * min(even_zeros, odd_zeros):
        return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"
    return "utf-8"


def open_text(path: Path) -> TextIO:
    """Open a text file for streaming. A byte that cannot be decoded becomes U+FFFD, and the rest is still read."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    encoding = unicode_encoding(head)
    if encoding == "utf-8":
        try:
            codecs.getincrementaldecoder("utf-8")().decode(head)  # incremental: `head` may end inside a character
        except UnicodeDecodeError:
            encoding = "cp1252"  # the most common code page; digits are the same in all the others
    return path.open(encoding=encoding, errors="replace")


def leading_text(path: Path) -> str:
    """Return the start of a text file, without leading whitespace. It is empty for a blank file."""
    with open_text(path) as file:
        return file.read(SAMPLE_LENGTH).lstrip()


def lines_of(file: TextIO) -> Iterator[str]:
    """Yield a file's lines. A line beyond MAX_LINE raises Unreadable, so that memory stays bounded."""
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise Unreadable(f"has a line of more than {MAX_LINE >> 20} MiB")
        yield line
