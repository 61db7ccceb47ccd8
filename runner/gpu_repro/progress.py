"""Show which run is going: a live line on a terminal, plain lines anywhere else."""

import time

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from gpu_repro.report.text import one_line

QUIET_SECONDS = 60  # without a terminal, a long run still shows signs of life


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True, highlight=False)
        self._spinner = Spinner("dots")
        self._live: Live | None = None
        self._label = ""
        self._limit: int | None = None
        self._started = self._last_line = 0.0

    def begin(self, label: str, limit: int | None) -> None:
        self._label, self._limit = one_line(label), limit
        self._started = self._last_line = time.monotonic()
        if self._console.is_terminal:
            self._live = Live(self._spinner, console=self._console, transient=True)
            self._live.start()
        self.step(0)

    def step(self, number: int) -> None:
        state = f"step {number}{f' of {self._limit}' if self._limit else ''}" if number else "starting"
        if self._live is not None:
            self._spinner.update(text=self._line(state))
        elif time.monotonic() - self._last_line > QUIET_SECONDS:
            self._last_line = time.monotonic()
            self._console.print(self._line(state))

    def end(self, outcome: str) -> None:
        self.close()
        self._console.print(self._line(outcome), style="dim")

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def _line(self, state: str) -> Text:
        return Text(f"- {self._label}: {state} ({time.monotonic() - self._started:.0f} s)")
