"""What the host does only on a GPU: lean mode, telemetry, several GPUs. The runs are real, and NVML is faked."""

import uuid
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

from gpu_repro.execute.scheduling import gpu_locks
from gpu_repro.gpu import devices, monitor, selection
from gpu_repro.gpu.counters import Activity
from gpu_repro.pipeline.run_check import Options, run_check
from gpu_repro.recording import run_folder
from gpu_repro.report import output_folder
from gpu_repro.report.json_file import read_report

# Only the fill costs time.
SCRIPT = """
import os, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
strict = torch.are_deterministic_algorithms_enabled
fills = lambda: strict() and torch.utils.deterministic.fill_uninitialized_memory
print("gpu", os.environ["CUDA_VISIBLE_DEVICES"], "cublas", os.environ.get("CUBLAS_WORKSPACE_CONFIG"))
for step in range(STEPS):
    model(torch.randn(8, 4)).square().mean().backward()
    time.sleep(0.08 if fills() else 0.04)
"""


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    made_up = tuple(devices.Gpu(index, f"GPU-{uuid.uuid4()}", "Made-up", None) for index in range(2))
    for module in (devices, selection):
        monkeypatch.setattr(module, "all_gpus", lambda: made_up)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_locks, "FOLDER", str(tmp_path))
    counters = SimpleNamespace(read=lambda: Activity(0, 0.75, 0.25), close=lambda: None)
    monkeypatch.setattr(monitor, "open_counters", lambda _: counters)
    for name, answer in {
        "EnforcedPowerLimit": 700_000,
        "FieldValues": None,
        "PowerUsage": 250_000,
        "ClockInfo": 1980,
        "CurrentClocksThrottleReasons": 0,
        "UtilizationRates": SimpleNamespace(gpu=100),
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *_, answer=answer: answer)

    def on_a_gpu(folder, read=run_folder.read_processes):
        return [replace(p, versions={**p.versions, "device": "Made-up", "cuda": "13.0"}) for p in read(folder)]

    monkeypatch.setattr(run_folder, "read_processes", on_a_gpu)


def checked(project, spec, script=SCRIPT, steps=60):
    """Check the script, and read the report back from report.json, so that the schema has seen it."""
    project.write("train.py", script.replace("STEPS", str(steps)))
    out = project.root.parent / "out"
    with output_folder.claim(out):
        output_folder.write_report(run_check(project.spec(spec), Options(out, None, "gpu-repro check")), out)
    report = read_report(out)
    assert not report.problems
    return report, out


def test_lean_mode_is_confirmed_timed_and_compared_with_the_limit(project, two_gpus):
    report, out = checked(project, "script: train.py\nbenchmark: {max_cost: 40%}", steps=150)
    (case,) = report.cases
    assert (report.verdict, case.findings, case.timed_apart) == ("pass", (), None)
    assert [run.mode for run in case.runs if run.purpose != "timing"].count("lean") == 1
    timing = next(run for run in case.runs if run.purpose == "timing")
    first, timing = (run_folder.Recording.load(out / run.folder) for run in (case.runs[0], timing))
    assert timing.trainer.started < first.exit.clock < timing.trainer.series.clock[2], "it started up, and waited"
    assert (case.recipe.mode, case.modes["lean"].agreement) == ("lean", "bitwise")
    assert 'fill_uninitialized_memory": false' in (out / "recipe.json").read_text()
    assert case.modes["lean"].cost.ratio == pytest.approx(1, abs=0.15)
    assert case.modes["deterministic"].cost.ratio == pytest.approx(2, abs=0.3)
    logs = {run.mode: (out / run.folder / "log.txt").read_text().split()[-1] for run in case.runs}
    assert logs == {"as-written": "None", "deterministic": ":4096:8", "lean": "None"}
    slowest = case.modes["deterministic"]
    assert (slowest.telemetry.watts, slowest.telemetry.sm_activity) == (250, 0.75)
    assert slowest.speed.joules_per_step == pytest.approx(250 * slowest.step_ms / 1e3, rel=1e-3)


@pytest.mark.slow
def test_lean_runs_that_diverge_leave_deterministic_mode_as_the_recipe(project, two_gpus):
    stale = "if strict() and not fills():\n    model.bias.data += os.getpid()\nfor step in range(3)"
    report, _ = checked(project, "script: train.py", SCRIPT.replace("for step in range(STEPS)", stale))
    (case,) = report.cases
    assert (report.verdict, case.recipe.mode, case.modes["lean"].agreement) == ("pass", "deterministic", "diverged")
    assert "diverge without its NaN fill" in case.problems[0].message


@pytest.mark.slow
def test_cases_spread_over_the_gpus_and_each_keeps_to_one(project, two_gpus):
    report, out = checked(project, "script: train.py\nsteps: 2\nmatrix: {n: [1, 2]}")
    used = [{(out / run.folder / "log.txt").read_text().split()[1] for run in case.runs} for case in report.cases]
    assert (report.verdict, sorted(map(sorted, used))) == ("pass", [["0"], ["1"]])


# Strict mode is slow, unless our kernels are there. They then serve `put_`, which they also do on the CPU.
SLOW_WHEN_STRICT = """
    has_ours = torch._C._dispatch_has_kernel_for_dispatch_key("aten::put_", "BackendSelect")
    has_ours and USES_ONE and torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    time.sleep(0.1 if strict() and not has_ours else 0.04)
"""


@pytest.mark.slow
@pytest.mark.parametrize("uses_one", [True, False])
def test_a_costly_mode_is_timed_with_our_kernels_if_the_script_would_use_one(project, two_gpus, uses_one):
    script = SCRIPT[: SCRIPT.index("\n    time.sleep")] + SLOW_WHEN_STRICT.replace("USES_ONE", str(uses_one))
    report, _ = checked(project, "script: train.py", script)
    (case,) = report.cases
    assert (report.verdict, [run.purpose for run in case.runs].count("try our kernels")) == ("pass", 1)
    assert [(one.code, one.evidence) for one in case.findings] == [
        ("faster-kernel", ("They replace aten::put_.",))
    ] * uses_one
    for finding in case.findings:
        assert float(finding.message.split(" by ")[1].split("%")[0]) == pytest.approx(-60, abs=10)


@pytest.mark.slow
def test_a_failed_trial_of_our_kernels_is_a_warning(project, two_gpus):
    script = SCRIPT[: SCRIPT.index("\n    time.sleep")] + SLOW_WHEN_STRICT.replace("USES_ONE", "1 / 0")
    report, _ = checked(project, "script: train.py", script)
    (problem,) = report.cases[0].problems
    assert (report.verdict, problem.severity) == ("pass", "warning") and "ZeroDivisionError" in problem.log


@pytest.mark.slow
def test_every_switch_of_a_gpu_is_priced(project, two_gpus):
    report, _ = checked(project, "script: train.py\nbenchmark: {switches: true}")
    (case,) = report.cases
    assert [one.switch for one in case.switches if one.cost and one.cost.low > 1.5] == ["NaN fill"]
    assert len(case.switches) == 5
    assert set(case.op_times[0].ms) == {"as-written", "deterministic", "lean"}


@pytest.mark.slow
@pytest.mark.parametrize("needed", [False, True])
def test_lean_mode_keeps_the_nccl_settings_only_if_its_runs_need_them(project, two_gpus, needed):
    varies = f"{needed} and strict() and 'NCCL_ALGO' not in os.environ"
    script = SCRIPT.replace("for step", f"model.bias.data += os.getpid() * ({varies})\nfor step")
    script = script.replace("model = ", "torch.distributed.init_process_group('gloo')\nmodel = ")
    report, _ = checked(project, "command: torchrun --nproc-per-node 2 train.py\nbudget: 0", script, steps=3)
    (case,) = report.cases
    assert (report.verdict, case.recipe.mode, case.modes["lean"].agreement) == ("pass", "lean", "bitwise")
    assert ("NCCL_ALGO=Ring NCCL_PROTO=Simple" in case.recipe.exports[0]) == needed


RARE_RACE = """
import os, torch
torch.manual_seed(0)
model, strict = torch.nn.Linear(4, 1), torch.are_deterministic_algorithms_enabled()
if not strict:  # another kernel, whose race strikes in the fourth run
    with open(os.environ["COUNT"], "ab") as count:
        count.write(b"+"), count.flush()
        scale = 1.1 + (count.tell() == 4)
(model(torch.randn(8, 4)).square().mean() * (1 if strict else scale)).backward()
"""


@pytest.mark.slow
def test_runs_that_agree_with_a_kernel_that_strict_mode_replaces_are_repeated(project, two_gpus, tmp_path):
    report, _ = checked(project, f"script: train.py\nbudget: 1\nenv: {{COUNT: {tmp_path}/count}}", RARE_RACE)
    (case,) = report.cases
    assert [run.purpose for run in case.runs if run.mode == "as-written"][:5] == [f"run {n}" for n in range(1, 6)]
    assert (case.modes["as-written"].agreement, case.modes["deterministic"].agreement) == ("diverged", "bitwise")
