"""The end of a run's log, as a report quotes it."""

import re
from pathlib import Path

TAIL_BYTES, TAIL_LINES = 16_384, 30
SEARCHED_BYTES = 1 << 20  # each rank of a job that fails may print a traceback
TRACEBACK = "Traceback (most recent call last):"
LAUNCHER_FRAME = re.compile(r'  File ".*/(torch/distributed/launcher/api|accelerate/commands/launch)\.py"')
LAUNCHER_MESSAGE = re.compile(r"\S*[IWE]\d{4} [\d:.]+ \d+ \S*torch/distributed/\S+\] ")
RANK_EXIT = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")
RANK_TRACEBACK = re.compile(rf"(\[rank\d+\]:) {re.escape(TRACEBACK)}")  # torch marks uncaught exceptions so


def tail_of(log: Path) -> str:
    """Return the last lines of a log, with each progress bar in its final state."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - SEARCHED_BYTES, 0))
        text = file.read().decode(errors="replace")
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
    return "\n".join(_up_to_the_crash_of_a_rank(lines)[-TAIL_LINES - 1 :])[-TAIL_BYTES:].strip("\n")


def _up_to_the_crash_of_a_rank(lines: list[str]) -> list[str]:
    """If a launcher such as torchrun failed because a rank did, end the log with that rank's own error.

    The launcher's traceback comes last and says nothing of the cause. Nor do the ranks that then lost their peer.
    """
    start = max((number for number, line in enumerate(lines) if line == TRACEBACK), default=len(lines))
    ending = "\n".join(lines[start:])
    if not (LAUNCHER_FRAME.search(ending) and re.search("ChildFailedError|CalledProcessError", ending)):
        return lines
    exits = filter(None, map(RANK_EXIT.search, lines))
    signals = [f"Local rank {found[2]} was ended by signal {found[1][1:]}." for found in exits if int(found[1]) < 0]
    lines = [line for line in lines[:start] if not LAUNCHER_MESSAGE.match(line)]
    if first := next(filter(None, map(RANK_TRACEBACK.search, lines)), None):
        lines = [line for line in lines if first[1] in line and not line.startswith(f"{first[1]}[")]
    return lines + signals
