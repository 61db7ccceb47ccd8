"""The notes on timing, and the counters behind them. NVML and DCGM are faked: CI has no GPU."""

import time
from array import array
from types import SimpleNamespace

import pynvml
import pytest

from gpu_repro.checks.cost.gpu_activity import SHARED_READINGS, samples_during, telemetry_by_mode, telemetry_of
from gpu_repro.checks.cost.timing_notes import timing_notes
from gpu_repro.gpu import counters
from gpu_repro.gpu.devices import Gpu
from gpu_repro.gpu.telemetry import GpuLog, GpuReading
from gpu_repro.model.report import Telemetry
from gpu_repro.probe.protocol.record import WorkloadFacts
from gpu_repro.recording.process_record import StepSeries

HEALTHY = {"sm_mhz": 1980, "utilisation": 1.0, "sm_activity": 0.8, "tensor_activity": 0.07}


def run(began=0.0, waited=0.0, **facts):
    """Fake a recording of twenty steps of 100 ms."""
    series = StepSeries(
        milliseconds=array("d", [100] * 20),
        aside=array("b", [0] * 20),
        waited=array("f", [waited] * 20),
        clock=array("d", [began + 0.1 * step for step in range(20)]),
    )
    workload = {"uuid": "a", "precision": "bfloat16", "capability": [9, 0], "architectures": ["sm_90"]} | facts
    return SimpleNamespace(
        run=SimpleNamespace(mode="one", schedule=SimpleNamespace(second_round=1)),
        trainer=SimpleNamespace(series=series, workload=WorkloadFacts(**workload)),
    )


@pytest.mark.parametrize(
    ("recording", "telemetry", "other_activity", "codes"),
    [
        (run(), {"throttle_reasons": ("power cap",)}, [("GPU-a", 0.01), ("GPU-b", 1.0)], []),
        (run(waited=50), {}, [], []),
        (run(), {"sm_mhz": 1700}, [], ["throttled"]),
        (run(), {"throttle_reasons": ("temperature",)}, [], ["throttled"]),
        (run(), {}, [("GPU-a", 0.4)], ["gpu-shared"]),
        (run(), {"sm_activity": 0.1}, [], ["low-sm-activity"]),
        # As an H100 showed them: an LSTM on one sequence (two hosts), DeepLabV3, BERT beside other work, a tiny BERT.
        (run(), {"utilisation": 0.49, "sm_activity": 0.007}, [], ["low-sm-activity"]),
        (run(), {"utilisation": 0.72, "sm_activity": 0.01}, [], ["low-sm-activity"]),
        (run(), {"utilisation": 0.56, "sm_activity": 0.43}, [], []),
        (run(), {"utilisation": 0.55, "sm_activity": 0.155}, [], []),
        (run(), {"utilisation": 0.13, "sm_activity": 0.03}, [], []),
        (run(waited=50), {"utilisation": 0.4}, [], ["low-sm-activity"]),
        (run(constant_inputs=True), {}, [], ["predictable-data"]),
        (run(), {"tensor_activity": 0.002}, [], ["tensor-cores-idle"]),
        (run(precision="float32"), {"tensor_activity": 0.002}, [], []),
        (run(), {"sm_activity": None, "tensor_activity": None}, [], []),
        (run(architectures=["sm_80"]), {}, [], ["arch-missing"]),
    ],
)
def test_each_note_has_its_own_cause(recording, telemetry, other_activity, codes):
    by_mode = {"one": Telemetry(**HEALTHY | telemetry), "other": Telemetry(**HEALTHY)}
    assert [
        note.code
        for note in timing_notes(recording, range(5, 20), by_mode, GpuLog(other_activity=tuple(other_activity)))
    ] == codes


def test_a_mode_gets_the_samples_of_its_own_steps_and_gpu_once_the_readings_have_caught_up():
    samples = [
        GpuReading(uuid, at / 10 + 0.02, at / 10 + 0.12, watts=at) for at in range(90) for uuid in ("GPU-a", "GPU-b")
    ]
    log = GpuLog(tuple(samples), unknown="no counters")
    began = {"first": 1, "next": 3, "after a pause": 6}
    found = samples_during({name: [(run(at), range(1, 20))] for name, at in began.items()}, log)
    spans = [(mode[0].watts, mode[-1].watts, len(mode)) for mode in found.values()]
    assert spans == [(13, 27, 15), (30, 47, 18), (63, 77, 15)]
    assert telemetry_of(found["first"], log) == Telemetry(watts=20, unknown="SM and tensor activity: no counters")


def test_modes_that_take_quick_turns_share_the_readings_and_say_so():
    readings = (GpuReading("GPU-a", at / 10 + 0.02, at / 10 + 0.12, watts=at, sm_activity=1) for at in range(40))
    log, recording = GpuLog(tuple(readings)), run(1)
    quick = {"one": [(recording, range(1, 20, 4))], "other": [(recording, range(3, 20, 4))]}
    shared = Telemetry(watts=20, sm_activity=1, unknown=SHARED_READINGS)
    assert telemetry_by_mode(quick, log) == {"one": shared, "other": shared}
    slow = telemetry_by_mode({"one": [(recording, range(1, 10))], "other": [(recording, range(11, 20))]}, log)
    assert [(mode.watts, mode.unknown) for mode in slow.values()] == [(15, None), (23.5, None)]
    recording.run.schedule.second_round = 9
    assert telemetry_by_mode(quick, log)["one"].watts == 24, "the first round, which may compile, is left out"


def test_samples_follow_the_gpu_when_the_host_runs_ahead_of_it():
    hurried = run(1)
    hurried.trainer.series.clock[:] = array("d", [1 + step / 1000 for step in range(20)])
    log = GpuLog(tuple(GpuReading("GPU-a", at / 10 + 0.02, at / 10 + 0.12, watts=at) for at in range(40)))
    assert [sample.watts for sample in samples_during({"one": [(hurried, range(1, 20))]}, log)["one"]] == list(
        range(13, 28)
    )


def test_counters_come_from_dcgm_without_gpm_and_never_beside_a_profiler(tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlGpmQueryDeviceSupport", lambda _: SimpleNamespace(isSupportedDevice=0))
    monkeypatch.setenv("PATH", str(tmp_path))
    gpu = Gpu(3, "GPU-a", "A100", None)
    assert "DCGM is not installed" in counters.open_counters(gpu)
    lines = "#Entity GRACT SMACT TENSO\\nID\\nGPU $3 N/A N/A N/A\\nGPU $3     0.990  0.750  0.125   \\n"
    (tmp_path / "dcgmi").write_text(f'#!/bin/sh\nprintf "{lines}"\nexec /bin/sleep 60\n')
    (tmp_path / "dcgmi").chmod(0o755)
    dcgm, deadline = counters.open_counters(gpu), time.monotonic() + 10
    while (activity := dcgm.read()) is None and time.monotonic() < deadline:
        time.sleep(0.01)
    dcgm.close()
    assert activity == (0.99, 0.75, 0.125)
    monkeypatch.setattr(counters, "PROFILERS", {counters.psutil.Process().name()})
    assert counters.open_counters(gpu) == "a profiler holds the counters"
