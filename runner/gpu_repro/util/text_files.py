"""Text files, in whichever encoding they were saved."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gpu_repro.errors import Unreadable

MAX_LINE = 1 << 20
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(head: bytes) -> str:
    if marked := next((name for mark, name in MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > len(head[:4096]) / 8 > 4 * min(even, odd):  # UTF-16 without its mark
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        head = file.read(1 << 16)
    encoding = encoding_of(head)
    if encoding == "utf-8-sig" and not _is_utf8(head):
        encoding = "cp1252"  # the usual one; digits are the same in all the others
    return path.open(encoding=encoding, errors="replace")


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return head.startswith(codecs.BOM_UTF8)
    return True


def lines_of(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise Unreadable(f"has a line of more than {MAX_LINE >> 20} MiB")
        yield line
