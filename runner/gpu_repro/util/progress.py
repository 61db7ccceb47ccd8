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

from gpu_repro.util.text import one_line

QUIET_SECONDS = 60  # without a terminal, a long run still shows signs of life


def silence(stream: IO[str]) -> None:
    """For one that nobody reads any more: writing to it would raise."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class SteadyConsole(Console):
    def on_broken_pipe(self) -> None:
        """The check goes on when nobody reads its progress. Rich would exit with 1, which is a verdict."""
        silence(self.file)


class Progress:
    def __init__(self) -> None:
        self.console = SteadyConsole(stderr=True, soft_wrap=True, highlight=False)
        self._lines: list[Line] = []
        self._live: Live | None = None
        self._lock = threading.Lock()

    def begin(self, label: str, limit: int | None) -> "Line":
        line = Line(self, one_line(label), limit)
        with self._lock:
            self._lines = [*self._lines, line]
            if self.console.is_terminal and self._live is None:
                self._live = Live(console=self.console, transient=True, get_renderable=self._spinners)
                self._live.start()
        return line

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self.console.print(Text(f"- {one_line(text)}"), style="dim")

    def remove(self, line: "Line") -> None:
        with self._lock:
            self._lines = [other for other in self._lines if other is not line]
        if not self._lines:
            self.close()

    def close(self) -> None:
        with self._lock:
            if self._live is not None:
                self._live.stop()
                self._live = None

    def _spinners(self) -> Group:
        return Group(*(line.spinner for line in self._lines))


class Line:
    def __init__(self, progress: Progress, label: str, limit: int | None) -> None:
        self._progress = progress
        self._label = label
        self._limit = limit
        self._started = self._last_printed = time.monotonic()
        self.spinner = Spinner("dots", Text(self._text("starting")))

    def step(self, number: int) -> None:
        state = f"step {number}{f' of {self._limit}' if self._limit else ''}" if number else "starting"
        if self._progress.console.is_terminal:
            self.spinner.update(text=Text(self._text(state)))
        elif time.monotonic() - self._last_printed > QUIET_SECONDS:
            self._last_printed = time.monotonic()
            self._progress.say(self._text(state))

    def end(self, outcome: str | None) -> None:
        self._progress.remove(self)
        if outcome is not None:
            self._progress.say(self._text(outcome))

    def _text(self, state: str) -> str:
        return f"{self._label}: {state} ({time.monotonic() - self._started:.0f} s)"
