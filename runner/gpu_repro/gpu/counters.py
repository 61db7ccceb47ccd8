"""Read a GPU's SM and tensor core activity: from NVML's GPM on Hopper and later, or else from DCGM."""

import contextlib
import re
import shutil
import subprocess
import threading
from typing import NamedTuple, Protocol

import psutil
import pynvml

from gpu_repro.gpu.devices import Gpu
from gpu_repro.util.text import shorten

PROFILERS = {"ncu", "nsys", "nv-nsight-cu-cli", "nvprof"}
DCGM_FIELDS = "1001,1002,1004"  # the three of `Activity`, in its order
DCGM_LINE = re.compile(r"GPU[ -]+\d+((?:\s+[\d.]+){3})\s*$")


class Activity(NamedTuple):
    """The shares of the time since the last reading in which the GPU was active."""

    busy: float  # with any kernel at all
    sm: float  # averaged over the SMs
    tensor: float  # of the tensor cores


class CountersLost(Exception):
    """A source of activity will give no more readings. The message says why."""


class Counters(Protocol):
    """A source of one GPU's activity."""

    def read(self) -> Activity | None:
        """Return the latest activity, or None if there is no valid reading. It may raise CountersLost."""

    def close(self) -> None: ...


def profiler_running() -> bool:
    """Whether one of NVIDIA's profilers is running on this machine, and so may need the counters."""
    return any(process.info["name"] in PROFILERS for process in psutil.process_iter(["name"]))


def open_counters(gpu: Gpu) -> Counters | str:
    """Open the GPU's activity counters, or return the reason why they are unavailable."""
    if profiler_running():
        return "a profiler holds the counters"
    with contextlib.suppress(pynvml.NVMLError):
        if pynvml.nvmlGpmQueryDeviceSupport(gpu.handle).isSupportedDevice:
            return Gpm(gpu)
    with contextlib.suppress(OSError):
        if dcgmi := shutil.which("dcgmi"):
            return Dcgm(dcgmi, gpu)
    return "this GPU has no GPM counters, and DCGM is not installed"


class Gpm:
    """Counters from NVML's GPU Performance Monitoring. Readings must be more than 100 ms apart."""

    def __init__(self, gpu: Gpu) -> None:
        self._handle = gpu.handle
        self._samples = [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])

    def read(self) -> Activity | None:
        """Take a new sample, and return the activity between the last one and it."""
        self._samples.reverse()
        wanted = (
            pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
            pynvml.NVML_GPM_METRIC_SM_UTIL,
            pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
        )
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(wanted)
        request.sample1, request.sample2 = self._samples
        for index, metric in enumerate(wanted):
            request.metrics[index].metricId = metric
        try:
            pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])
            pynvml.nvmlGpmMetricsGet(request)
        except pynvml.NVMLError:
            return None
        found = request.metrics[: len(wanted)]
        if any(metric.nvmlReturn or not 0 <= metric.value <= 200 for metric in found):
            return None
        return Activity(*(min(metric.value / 100, 1.0) for metric in found))

    def close(self) -> None:
        for sample in self._samples:
            pynvml.nvmlGpmSampleFree(sample)


class Dcgm:
    """Counters from the output of `dcgmi dmon`, which runs in the background."""

    def __init__(self, dcgmi: str, gpu: Gpu) -> None:
        command = [dcgmi, "dmon", "-i", str(gpu.index), "-e", DCGM_FIELDS, "-d", "100"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._latest: Activity | None = None
        self._message = ""  # the last line that was no reading
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()

    def _follow(self) -> None:
        """Keep the latest reading that `dcgmi` has printed, until it ends."""
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    if match := DCGM_LINE.match(line):
                        self._latest = Activity(*map(float, match[1].split()))
                    elif line.strip():
                        self._message = shorten(line.strip(), 200).rstrip(".")

    def read(self) -> Activity | None:
        if not self._reader.is_alive():
            raise CountersLost(f"`dcgmi dmon` ended: {self._message or 'it gave no reason'}")
        latest, self._latest = self._latest, None
        return latest

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
