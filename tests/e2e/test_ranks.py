"""Jobs with several ranks, under the real torchrun."""

import pytest

TWO_RANKS = "command: torchrun --nproc-per-node 2 train.py"
CRASH = """
import os, torch.distributed as dist
JOIN
if os.environ["RANK"] == "1":
    FAULT
dist.barrier() if dist.is_initialized() else None
"""
JOIN = "dist.init_process_group('gloo')"
NO_SUCH_GPU = "raise RuntimeError('CUDA error: invalid device ordinal')"


@pytest.mark.parametrize("join", [JOIN, pytest.param("", marks=pytest.mark.slow)])
def test_a_crashed_rank_shows_its_own_exception_and_its_hint(project, join):
    failure = project.run(CRASH.replace("JOIN", join).replace("FAULT", NO_SUCH_GPU), TWO_RANKS).failure
    assert failure.log.endswith("RuntimeError: CUDA error: invalid device ordinal")
    assert 'train.py", line 4' in failure.log and "[rank0]" not in failure.log
    assert "gpus_per_run" in failure.advice


@pytest.mark.slow
def test_a_rank_that_a_signal_ended_is_named(project):
    failure = project.run(CRASH.replace("JOIN", JOIN).replace("FAULT", "os.kill(os.getpid(), 9)"), TWO_RANKS).failure
    assert failure.log.endswith("Local rank 1 was ended by signal 9.")
