"""Show which runs are going: live lines on a terminal, plain lines anywhere else."""

import contextlib
import os
import threading
import time
from typing import IO

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from gpu_repro.util.redaction import redacted
from gpu_repro.util.text import one_line

QUIET_SECONDS = 60  # without a terminal, a long run still shows signs of life


def silence(stream: IO[str]) -> None:
    """Redirect a stream to /dev/null, for when nobody reads it any more and writing to it would raise."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class PipeSafeConsole(Console):
    """A console that goes on when the reader of its pipe has left."""

    def on_broken_pipe(self) -> None:
        """Discard further output. Rich would exit with 1, which is a verdict."""
        silence(self.file)


class Progress:
    """The progress display on stderr, with one line for each run in progress. Threads can share it."""

    def __init__(self) -> None:
        self.console = PipeSafeConsole(stderr=True, soft_wrap=True, highlight=False)
        self._lines: list[Line] = []
        self._live: Live | None = None
        self._lock = threading.Lock()

    def begin(self, label: str, limit: int | None) -> "Line":
        """Add a line for a run. `limit` is the step at which we stop it, which a short script never reaches."""
        line = Line(self, one_line(redacted(label)), limit)
        with self._lock:
            self._lines = [*self._lines, line]
            if self.console.is_terminal and self._live is None:
                self._live = Live(console=self.console, transient=True, get_renderable=self._spinners)
                self._live.start()
        return line

    def say(self, text: str) -> None:
        """Print a message that stays on the screen."""
        with contextlib.suppress(OSError):
            self.console.print(Text(f"- {one_line(redacted(text))}"), style="dim")

    def remove(self, line: "Line") -> None:
        """Take a line off the live display."""
        with self._lock:
            self._lines = [other for other in self._lines if other is not line]
        if not self._lines:
            self.close()

    def close(self) -> None:
        """End the live display. The next `begin` starts it again."""
        with self._lock:
            if self._live is not None:
                self._live.stop()
                self._live = None

    def _spinners(self) -> Group:
        return Group(*(line.spinner for line in self._lines))


class Line:
    """The progress of one run."""

    def __init__(self, progress: Progress, label: str, limit: int | None) -> None:
        self._progress = progress
        self._label = label
        self._limit = limit
        self._started = self._last_printed = time.monotonic()
        self.spinner = Spinner("dots", Text(self._text("starting")))

    def step(self, number: int) -> None:
        """Show how many steps are done. Without a terminal, that is printed only now and then."""
        if not number:
            state = "starting"
        elif self._limit:
            state = f"step {number} of at most {self._limit}"
        else:
            state = f"step {number}"
        if self._progress.console.is_terminal:
            self.spinner.update(text=Text(self._text(state)))
        elif time.monotonic() - self._last_printed > QUIET_SECONDS:
            self._last_printed = time.monotonic()
            self._progress.say(self._text(state))

    def end(self, outcome: str | None, seconds: float | None = None) -> None:
        """Remove the live line, and print the outcome if there is one.

        `seconds` is how long the run took, as its line stays until those beside it have ended too.
        """
        self._progress.remove(self)
        if outcome is not None:
            self._progress.say(self._text(outcome, seconds))

    def _text(self, state: str, seconds: float | None = None) -> str:
        return f"{self._label}: {state} ({seconds or time.monotonic() - self._started:.0f} s)"
