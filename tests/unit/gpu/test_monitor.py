"""The monitor with a stand-in for `dcgmi`, which is a real process. NVML is faked."""

import os
from types import SimpleNamespace

import pynvml
import pytest

from fake_nvml import Card
from gpu_repro.gpu import monitor
from gpu_repro.gpu.devices import all_gpus


@pytest.mark.parametrize(
    ("dcgmi", "why"),
    [
        ("echo 'Error: Unable to connect to the host engine.' >&2; exit 1", "ended: Error: Unable to connect"),
        ("echo 'GPU 0  N/A  N/A  N/A'; exec sleep 60", None),
    ],
)
def test_a_busy_gpu_is_noticed_when_dcgm_gives_no_reading(project, nvml, monkeypatch, dcgmi, why):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    nvml([Card()])
    project.write("dcgmi", f"#!/bin/sh\n{dcgmi}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}:{os.environ['PATH']}")
    monkeypatch.setattr(monitor, "UTILISATION_WINDOW", 0.1)
    monkeypatch.setattr(pynvml, "nvmlGpmQueryDeviceSupport", unsupported)
    for name in ("EnforcedPowerLimit", "FieldValues", "PowerUsage", "ClockInfo", "CurrentClocksThrottleReasons"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=90))

    watcher = monitor.Monitor(all_gpus())
    with watcher.sampling(True):
        watcher.measure_other_activity()
    assert watcher.log().other_activity == (("GPU-0", 0.9),)
    assert why in watcher.log().unknown if why else watcher.log().unknown is None
