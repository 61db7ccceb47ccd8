"""Find secrets in text, however it quotes or escapes them.

A secret that was cut or changed can no longer be found. So whatever does that to a user's text calls `redacted` first,
as `text.shorten` does. The secrets are those of the whole process, so that no caller has to be handed them.
"""

import itertools
import os
import re
from collections.abc import Iterable

SHORTEST_SECRET = 4  # hiding every "1" would ruin a log and protect nothing
HIDDEN = b"***"

# Each round of quoting doubles the backslashes, or turns % into %25. We follow three, as in a repr inside JSON.
BACKSLASH, PERCENT = rb"\\{1,8}", rb"%(?:25){0,2}"
MOST_BYTES_PER_BYTE = 32  # that any spelling takes
OTHER_SPELLINGS = {" ": rb"\+", "\t": BACKSLASH + b"t", "'": rb"""'\\?"'\\?"'"""}  # the last is a shell's


class Secrets:
    """Values to hide: as they are, as `repr` and JSON escape them, and as URLs and shells quote them."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        """Each line of a value counts as a secret, as a log may hold only some of a key's lines."""
        lines = {line.strip() for value in values for line in value.splitlines()}
        secrets = sorted((line for line in lines if len(line) >= SHORTEST_SECRET), key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(_any_spelling, secrets))) if secrets else None
        self.longest = MOST_BYTES_PER_BYTE * max((len(os.fsencode(secret)) for secret in secrets), default=0)

    def hide_in_bytes(self, data: bytes) -> bytes:
        return self.pattern.sub(HIDDEN, data) if self.pattern else data

    def hide_in_text(self, text: str) -> str:
        return self.hide_in_bytes(text.encode(errors="replace")).decode(errors="replace") if self.pattern else text


_secrets = Secrets()


def keep_secret(secrets: Secrets) -> None:
    """Have `redacted` hide these from now on."""
    global _secrets
    _secrets = secrets


def redacted(text: str) -> str:
    return _secrets.hide_in_text(text)


def _any_spelling(secret: str) -> bytes:
    """Return a pattern for a secret. Each character may be escaped or not, as encoders differ in which they leave."""
    pattern = b""
    for character, run in itertools.groupby(secret):
        count = len(list(run))
        if character == "\\":  # taken as one run, or the search would try every way to split it
            pattern += rb"(?:\\|%b(?i:5c)){%d,%d}" % (PERCENT, count, 8 * count)
        elif character.isascii() and character.isalnum():
            pattern += character.encode() * count
        else:
            pattern += b"(?:%b){%d}" % (b"|".join(_spellings(character)), count)
    return pattern


def _spellings(character: str) -> list[bytes]:
    utf8, utf16 = os.fsencode(character), character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    escapes = [
        b"".join(b"(?:%b|%bx)%02x" % (PERCENT, BACKSLASH, byte) for byte in utf8),
        b"".join(BACKSLASH + b"u" + unit for unit in utf16),
        BACKSLASH + b"(?:x%02x|U%08x)" % (ord(character), ord(character)),
    ]
    other = [OTHER_SPELLINGS[character]] if character in OTHER_SPELLINGS else []
    return [b"(?i:%b)" % b"|".join(escapes), *other, rb"\\{0,8}" + re.escape(utf8)]
