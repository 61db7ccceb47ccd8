"""How busy a card really is: from NVML's GPM on Hopper and later, else from DCGM."""

import contextlib
import re
import shutil
import subprocess
import threading
from typing import NamedTuple, Protocol

import psutil
import pynvml

from gpu_repro.gpu.devices import Gpu

PROFILERS = {"ncu", "nsys", "nv-nsight-cu-cli", "nvprof"}
DCGM_LINE = re.compile(r"GPU[ -]+\d+((?:\s+[\d.]+){3})\s*$")


class Activity(NamedTuple):
    """Shares of the time since the last reading."""

    busy: float  # with any kernel at all
    sm: float
    tensor: float


class Counters(Protocol):
    def read(self) -> Activity | None: ...

    def close(self) -> None: ...


def profiler_running() -> bool:
    return any(process.info["name"] in PROFILERS for process in psutil.process_iter(["name"]))


def open_counters(card: Gpu) -> Counters | str:
    """Or why there are none."""
    if profiler_running():
        return "a profiler holds the counters"
    with contextlib.suppress(pynvml.NVMLError):
        if pynvml.nvmlGpmQueryDeviceSupport(card.handle).isSupportedDevice:
            return Gpm(card)
    with contextlib.suppress(OSError):
        if dcgmi := shutil.which("dcgmi"):
            return Dcgm(dcgmi, card)
    return "this card has no GPM counters, and DCGM is not installed"


class Gpm:
    """Readings must be more than 100 ms apart."""

    def __init__(self, card: Gpu) -> None:
        self._handle = card.handle
        self._samples = [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])

    def read(self) -> Activity | None:
        self._samples.reverse()
        wanted = (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, pynvml.NVML_GPM_METRIC_SM_UTIL)
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 3
        request.sample1, request.sample2 = self._samples
        for index, metric in enumerate((*wanted, pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL)):
            request.metrics[index].metricId = metric
        try:
            pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])
            pynvml.nvmlGpmMetricsGet(request)
        except pynvml.NVMLError:
            return None
        found = request.metrics[:3]
        if any(metric.nvmlReturn or not 0 <= metric.value <= 200 for metric in found):
            return None
        return Activity(*(min(metric.value / 100, 1.0) for metric in found))

    def close(self) -> None:
        for sample in self._samples:
            pynvml.nvmlGpmSampleFree(sample)


class Dcgm:
    def __init__(self, dcgmi: str, card: Gpu) -> None:
        command = [dcgmi, "dmon", "-i", str(card.index), "-e", "1001,1002,1004", "-d", "100"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        self._latest: Activity | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    if match := DCGM_LINE.match(line):
                        self._latest = Activity(*map(float, match[1].split()))

    def read(self) -> Activity | None:
        latest, self._latest = self._latest, None
        return latest

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
