"""What real runs show about their seeds."""

import re

import pytest

from gpu_repro.model.enums import DECIDING_MODES
from gpu_repro.plan.request import Request
from gpu_repro.report.build import build_report
from gpu_repro.report.render.markdown import render_markdown
from helpers import judge

SEEDED_WEIGHTS = """
import os, torch
torch.manual_seed(int(os.environ["GPU_REPRO_SEED"]))
model = torch.nn.Linear(4, 1)
for batch in torch.arange(40.0).view(5, 2, 4):
    loss = model(batch).mean()
    loss.backward()
    print("value", loss.item())
"""


@pytest.mark.slow
def test_real_runs_show_what_the_seed_moves_and_leave_their_losses(project):
    project.write("train.py", SEEDED_WEIGHTS)
    spec = project.spec("script: train.py\nseeds: [1, 2]")
    with project.runner(spec) as run:
        recordings = [run(seed=seed) for seed in (1, 1, 2, 2)]
    case = judge(spec, dict.fromkeys(DECIDING_MODES, recordings))
    text = render_markdown(build_report(Request(spec, ""), [case], []))
    assert "The seed moves the initial weights, but not the data order." in text
    assert "2 seeds are too few" in text and "means nothing" not in text
    assert [curve.runs for curve in case.curves.losses] == [2] * 4 and not any(case.curves.gaps["as-written"])
    printed = [float(value) for value in re.findall("value (.+)", recordings[-1].log_tail)]
    assert case.curves.losses[1].values == pytest.approx(printed, rel=1e-4)
    assert case.over_seeds.metrics["loss"].values[1] == printed[-1]


@pytest.mark.slow
def test_the_suggested_tolerance_can_be_pasted_into_the_spec(project):
    # The wobble comes from a counter outside the project, so that the gaps are of one size in every check.
    script = f"""
        import fcntl, os
        seed = int(os.environ["GPU_REPRO_SEED"])
        with open("{project.root.parent}/count", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(".")
            file.flush()
            print("score", seed / 10 + os.fstat(file.fileno()).st_size * 1e-6)
    """
    spec = "script: train.py\nseeds: [1, 2, 3]\nmetrics: {'top-1: val': {pattern: 'score (.+)'}}\n"
    checked = project.check(script, spec)
    assert checked.exit_code == 1 and "under 0.23 means nothing" in checked.stdout and "small beside" in checked.stdout
    assert project.check(None, spec + re.search("`(tolerance: .+)`", checked.stdout)[1]).exit_code == 0
