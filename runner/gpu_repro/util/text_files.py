"""Open users' text files, which may be UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import chardet

from gpu_repro.errors import Unreadable

MAX_LINE = 1 << 20
HEAD_BYTES = 1 << 16  # files are streamed, so their start decides the encoding
SAMPLE_LENGTH = 4096
NOT_ASCII = bytes(range(128, 256))
UNICODE = ("utf-32", "utf-16", "utf-16-le", "utf-16-be", "ascii", "utf-8")


def encoding_of(head: bytes, candidates: Sequence[str] = (*UNICODE, "cp1252")) -> str:
    """Return the encoding of text that starts with `head`. If it is none of the candidates, that is the last one."""
    if head.startswith(codecs.BOM_UTF8):  # chardet would disregard the mark because of one damaged byte
        return "utf-8-sig"
    found = chardet.detect(head, include_encodings=candidates, no_match_encoding=candidates[-1])["encoding"] or "ascii"
    return "utf-8" if found == "ascii" else found  # the rest of the file need not be ASCII too


def open_text(path: Path) -> TextIO:
    """Open a text file for streaming. A byte that cannot be decoded becomes U+FFFD, and the rest is still read."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:  # it may end in the middle of a character
        head = head.rstrip(NOT_ASCII)
    return path.open(encoding=encoding_of(head), errors="replace")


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
