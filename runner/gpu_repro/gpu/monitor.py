"""Sample the GPUs while steps are timed, and measure other processes' use of them while our runs are idle."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence

import pynvml

from gpu_repro.gpu.counters import Activity, Counters, CountersLost, open_counters, profiler_running
from gpu_repro.gpu.devices import Gpu, query
from gpu_repro.gpu.telemetry import GpuLog, GpuReading

INTERVAL_SECONDS = 0.11
MOST_READINGS = 5
IDLE_SHARE = 0.02  # a GPU that is busy for no more of the time counts as idle
PROFILER_CHECK_SECONDS = 5
UTILISATION_WINDOW = 1.0  # seconds at most over which NVML averages, so a reading can include our own work


class Monitor:
    """Collects a `GpuLog` for the GPUs of one case."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self.uuids = [gpu.uuid for gpu in gpus]
        self._samples: list[GpuReading] = []
        self._other_activity: list[tuple[str, float]] = []
        self._unknown = None if gpus else "NVML shows no such GPU on the host, or it is a MIG instance"
        self._counters: dict[str, Counters] = {}
        self._is_sampling = False
        self._read_lock = threading.Lock()
        self._read_at = 0.0

    def log(self) -> GpuLog:
        """Return what was seen during the latest `sampling`."""
        return GpuLog(tuple(self._samples), tuple(self._other_activity), self._unknown)

    @contextlib.contextmanager
    def sampling(self, wanted: bool) -> Iterator[None]:
        """Sample the GPUs in the background during the block, if that is `wanted`."""
        self._samples, self._other_activity = [], []
        if not (wanted and self._gpus):
            yield
            return
        for gpu in self._gpus:
            counters = open_counters(gpu)
            if isinstance(counters, str):
                self._unknown = counters
            else:
                self._counters[gpu.uuid] = counters
        done, self._read_at, self._is_sampling = threading.Event(), time.time(), True
        thread = threading.Thread(target=self._sample_until, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._is_sampling = False
            self._close_counters()

    def measure_other_activity(self) -> None:
        """Record how busy other processes keep the GPUs. Call it while none of our runs is using them.

        NVML's list of processes cannot tell us that, as process ids mean nothing across containers.
        """
        if not self._is_sampling:
            return
        with self._read_lock:
            readings = [self._busy_shares()]
            # The counters lag, so our own last work can show in a first reading.
            most = MOST_READINGS if self._counters else 2
            while max(readings[-1].values(), default=0) > IDLE_SHARE and len(readings) < most:
                readings.append(self._busy_shares())
            self._other_activity += [
                (uuid, min(found.get(uuid, 0) for found in readings[-2:])) for uuid in readings[-1]
            ]

    def _busy_shares(self) -> dict[str, float]:
        """Wait for a fresh reading, and return the share of the time in which each GPU was busy, by UUID."""
        shares = {}
        if self._counters:
            time.sleep(self._seconds_until_due())
            shares = {gpu.uuid: found.busy for gpu in self._gpus if (found := self._activity(gpu))}
        if unread := [gpu for gpu in self._gpus if gpu.uuid not in shares]:
            time.sleep(UTILISATION_WINDOW)
            shares |= {gpu.uuid: share for gpu in unread if (share := _utilisation(gpu)) is not None}
        self._read_at = time.time()
        return shares

    def _activity(self, gpu: Gpu) -> Activity | None:
        """Read a GPU's counters if it has any. Those that have failed for good are given up."""
        try:
            return self._counters[gpu.uuid].read() if gpu.uuid in self._counters else None
        except CountersLost as error:
            self._unknown = str(error)
            self._counters.pop(gpu.uuid).close()
            return None

    def _seconds_until_due(self) -> float:
        return max(self._read_at + INTERVAL_SECONDS - time.time(), 0)

    def _sample_until(self, done: threading.Event) -> None:
        """Sample every GPU at a fixed interval, and give up the counters if a profiler starts."""
        checked = time.time()
        while not done.wait(self._seconds_until_due()):
            with self._read_lock:
                if time.time() < self._read_at + INTERVAL_SECONDS:
                    continue
                began, self._read_at = self._read_at, time.time()
                self._samples += [self._sample(gpu, began) for gpu in self._gpus]
                if self._counters and self._read_at > checked + PROFILER_CHECK_SECONDS:
                    checked = self._read_at
                    if profiler_running():
                        self._unknown = "a profiler holds the counters"
                        self._close_counters()

    def _sample(self, gpu: Gpu, began: float) -> GpuReading:
        """Read one GPU's power, clock and activity."""
        activity = self._activity(gpu)
        limit = query(pynvml.nvmlDeviceGetEnforcedPowerLimit, gpu.handle)
        return GpuReading(
            gpu.uuid,
            began,
            self._read_at,
            watts=_watts(gpu),
            watts_limit=None if limit is None else limit / 1e3,
            sm_mhz=query(pynvml.nvmlDeviceGetClockInfo, gpu.handle, pynvml.NVML_CLOCK_SM),
            throttle_bits=query(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu.handle) or 0,
            utilisation=_utilisation(gpu),
            sm_activity=activity.sm if activity else None,
            tensor_activity=activity.tensor if activity else None,
        )

    def _close_counters(self) -> None:
        while self._counters:
            self._counters.popitem()[1].close()


def _utilisation(gpu: Gpu) -> float | None:
    rates = query(pynvml.nvmlDeviceGetUtilizationRates, gpu.handle)
    return None if rates is None else float(rates.gpu / 100)


def _watts(gpu: Gpu) -> float | None:
    """Return the GPU's power draw, instantaneous if possible.

    NVML's default reading is an average over a second, which is longer than a block of timed steps.
    """
    instant = getattr(pynvml, "NVML_FI_DEV_POWER_INSTANT", None)
    fields = query(pynvml.nvmlDeviceGetFieldValues, gpu.handle, [instant]) if instant else None
    if fields and not fields[0].nvmlReturn:
        return float(fields[0].value.uiVal / 1e3)
    milliwatts = query(pynvml.nvmlDeviceGetPowerUsage, gpu.handle)
    return None if milliwatts is None else float(milliwatts / 1e3)
