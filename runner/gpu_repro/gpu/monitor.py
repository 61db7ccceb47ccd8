"""Sample the cards while steps are timed, and listen for other work on them while our runs are still."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pynvml

from gpu_repro.gpu.counters import Counters, open_counters, profiler_running
from gpu_repro.gpu.devices import Gpu
from gpu_repro.gpu.telemetry import GpuLog, GpuReading

INTERVAL = 0.11
READINGS = 5
QUIET = 0.02
PROFILER_CHECK_SECONDS = 5
UTILISATION_WINDOW = 1.0  # at most; it reaches back over our own work


class Monitor:
    def __init__(self, cards: Sequence[Gpu]) -> None:
        self._cards = cards
        self.uuids = [card.uuid for card in cards]
        self._samples: list[GpuReading] = []
        self._other_activity: list[tuple[str, float]] = []
        self._unknown = None if cards else "NVML shows no such card on the host"
        self._counters: dict[str, Counters] = {}
        self._watching = False
        self._reading = threading.Lock()
        self._last = 0.0

    def log(self) -> GpuLog:
        """Return what was seen during the latest `watching`."""
        return GpuLog(tuple(self._samples), tuple(self._other_activity), self._unknown)

    @contextlib.contextmanager
    def watching(self, wanted: bool) -> Iterator[None]:
        """Sample the GPUs in the background during the block, if that is `wanted`."""
        self._samples, self._other_activity = [], []
        if not (wanted and self._cards):
            yield
            return
        for card in self._cards:
            counters = open_counters(card)
            if isinstance(counters, str):
                self._unknown = counters
            else:
                self._counters[card.uuid] = counters
        done, self._last, self._watching = threading.Event(), time.time(), True
        thread = threading.Thread(target=self._sample_until, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._watching = False
            self._close_counters()

    def measure_other_activity(self) -> None:
        """Call it while none of our runs is using the cards. Process ids tell nothing across containers."""
        if not self._watching:
            return
        with self._reading:
            readings = [self._busy_shares()]
            # The counters lag, so our own last work can show in a first reading.
            while max(readings[-1].values(), default=0) > QUIET and len(readings) < (READINGS if self._counters else 2):
                readings.append(self._busy_shares())
            self._other_activity += [
                (uuid, min(found.get(uuid, 0) for found in readings[-2:])) for uuid in readings[-1]
            ]

    def _busy_shares(self) -> dict[str, float]:
        time.sleep(max(self._last + INTERVAL - time.time(), 0) if self._counters else UTILISATION_WINDOW)
        self._last = time.time()
        if self._counters:
            return {uuid: found.busy for uuid, counters in self._counters.items() if (found := counters.read())}
        return {card.uuid: share for card in self._cards if (share := _utilisation(card)) is not None}

    def _sample_until(self, done: threading.Event) -> None:
        checked = time.time()
        while not done.wait(max(self._last + INTERVAL - time.time(), 0)):
            with self._reading:
                if time.time() < self._last + INTERVAL:
                    continue
                began, self._last = self._last, time.time()
                self._samples += [self._sample(card, began) for card in self._cards]
                if self._counters and self._last > checked + PROFILER_CHECK_SECONDS:
                    checked = self._last
                    if profiler_running():
                        self._unknown = "a profiler holds the counters"
                        self._close_counters()

    def _sample(self, card: Gpu, began: float) -> GpuReading:
        activity = self._counters[card.uuid].read() if card.uuid in self._counters else None
        limit = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, card.handle)
        return GpuReading(
            card.uuid,
            began,
            self._last,
            watts=_watts(card),
            watts_limit=limit and limit / 1e3,
            sm_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, card.handle, pynvml.NVML_CLOCK_SM),
            throttle_bits=_ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card.handle) or 0,
            utilisation=_utilisation(card),
            sm_activity=activity.sm if activity else None,
            tensor_activity=activity.tensor if activity else None,
        )

    def _close_counters(self) -> None:
        while self._counters:
            self._counters.popitem()[1].close()


def _ask(question: Callable[..., Any], *args: object) -> Any:
    try:
        return question(*args)
    except pynvml.NVMLError:  # what a card or a driver supports varies
        return None


def _utilisation(card: Gpu) -> float | None:
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, card.handle)
    return None if rates is None else float(rates.gpu / 100)


def _watts(card: Gpu) -> float | None:
    """The usual reading is an average over a second, which is longer than a turn."""
    instant = getattr(pynvml, "NVML_FI_DEV_POWER_INSTANT", None)
    fields = instant and _ask(pynvml.nvmlDeviceGetFieldValues, card.handle, [instant])
    if fields and not fields[0].nvmlReturn:
        return float(fields[0].value.uiVal / 1e3)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, card.handle)
    return None if milliwatts is None else float(milliwatts / 1e3)
