"""Mask what a text says about one run only: its folder, the present time, and ids."""

import os
import re
import time
from collections.abc import Iterable, Iterator

RUN_FOLDER = "<run>"
DAY = 24 * 3600
RECENT_DAYS = 7

# No pattern may match the digits of a number such as 0.7312345678, which is a result.
OF_THIS_RUN = r"""
    (?<![0-9])(?<![0-9]\.)(?:
        (?:RECENT_DATES)
        (?:[-_T/ ]{0,3}[0-2]\d[-_:.h]?[0-5]\d(?:[-_:.m]?[0-5]\d(?:[.,_]\d{3,9})?)?)?(?![0-9])   # and a time
      | (?P<seconds>\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?![0-9])                                    # a Unix time
    )
    | (?<=\ at\ )0x[0-9a-fA-F]{8,16}                                                            # an address
    | (?:localhost|127\.0\.0\.1):\d+                                                            # the run's port
"""
# A name that holds the present time often ends in the process id, as in "2026-03-01_09_53_32_run_4460".
END_OF_RUN_NAME = re.compile(r"(\*[^\s/]*?[-_])\d+(?=/|$)")
# These are made anew for a run, but could also be data, such as the id of an image.
ANYWHERE = r"""
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                        # a UUID
    | \d\d?:[0-5]\d:[0-5]\d(?:\.\d+)?                                    # a time of day
"""
ONLY_IN_PATHS = r"""
      \d(?:[-_+T]?\d){7,}(?!\.\d)                                        # a date and a time, in any order
    | \d\d-[0-5]\d-[0-5]\d                                               # a time of day
    | (?=\d*[a-f])[0-9a-f]{8,}                                           # a hash
    | tmp[a-z0-9_]{8}                                                    # a name from tempfile
    | (?<=\*-)[a-z0-9]{8} | [a-z0-9]{8}(?=/checkpoints) | version_\d+    # a logger's name for the run
"""
IDS_IN_TEXT, IDS_IN_PATH = (
    re.compile(rf"(?<![0-9A-Za-z])(?<![0-9]\.)(?:{ids})(?![0-9A-Za-z])", re.VERBOSE)
    for ids in (ANYWHERE, f"{ANYWHERE}|{ONLY_IN_PATHS}")
)


def without_ids(text: str) -> str:
    """Return a text with `*` in place of each id. Outside a path, a hash is more likely that of a result."""
    return _ids(text).sub("*", text)


def ids_in(text: str) -> tuple[str, ...]:
    return tuple(_ids(text).findall(text))


def _ids(text: str) -> re.Pattern[str]:
    return IDS_IN_PATH if "/" in text and " " not in text else IDS_IN_TEXT


class Masks:
    """Masks what can only be a fact about one run. It knows the run's folder, and the time at which it was made."""

    def __init__(self, run_folder: str) -> None:
        self._folders = sorted({run_folder, os.path.realpath(run_folder)} - {"", os.sep}, key=len, reverse=True)
        self._now = time.time()
        days = (time.gmtime(self._now + day * DAY) for day in range(-RECENT_DAYS, RECENT_DAYS + 1))
        dates = "|".join(time.strftime("%Y[-_/.]?%m[-_/.]?%d|%b%d(?=_)", day) for day in days)
        self._pattern = re.compile(OF_THIS_RUN.replace("RECENT_DATES", dates), re.VERBOSE)

    def text(self, text: str) -> str:
        """Return a text with fixed words in place of the run's folder and the present time."""
        for folder in self._folders:
            text = text.replace(folder, RUN_FOLDER)
        masked = self._pattern.sub(self._replacement, text)
        return text if masked == text else END_OF_RUN_NAME.sub(r"\1*", masked)

    def _replacement(self, match: re.Match[str]) -> str:
        return match[0] if match["seconds"] and not self.is_time_stamp(int(match["seconds"])) else "*"

    def is_time_stamp(self, number: float) -> bool:
        """Whether a number is the present time, in seconds, milliseconds or nanoseconds."""
        earliest, latest = self._now - RECENT_DAYS * DAY, self._now + RECENT_DAYS * DAY
        return number > earliest and any(earliest * unit < number < latest * unit for unit in (1, 1e3, 1e9))

    def chunks(self, chunks: Iterable[bytes]) -> Iterable[bytes]:
        """Return bytes of an unknown format with a fixed word in place of the run's folder."""
        for folder in self._folders:
            chunks = _replace(chunks, os.fsencode(folder), RUN_FOLDER.encode())
        return chunks


def _replace(chunks: Iterable[bytes], old: bytes, new: bytes) -> Iterator[bytes]:
    carried = b""
    for chunk in chunks:
        *before, rest = (carried + chunk).split(old)
        cut = max(len(rest) - len(old), 0)  # `old` may straddle two chunks
        yield new.join([*before, rest[:cut]])
        carried = rest[cut:]
    yield carried
