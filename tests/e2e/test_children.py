"""The probe follows a script into its child processes. Where it cannot, the check is no pass, and `exec` warns."""

import sys

import pytest

from faults import TOGETHER, spec_of
from helpers import TRAINING

# Each starts child.py in an environment from which the script has dropped our PYTHONPATH.
STARTS = """
import os, subprocess, sys
child, mine = [sys.executable, "child.py"], {"PYTHONPATH": "src"}
subprocess.run(child, env={**os.environ, **mine})
subprocess.run(child, env=mine)
subprocess.run(child, env=mine, close_fds=False)
subprocess.run(" ".join(child), env=mine, shell=True)
os.waitpid(os.posix_spawn(sys.executable, child, mine), 0)
os.spawnve(os.P_WAIT, sys.executable, child, mine)
os.environ.clear()
os.environ.update(mine)
subprocess.run(child)
os.system(" ".join(child))
assert os.environ == mine == {"PYTHONPATH": "src"}
"""
CHILD = "import os, sys, from_src\nprint('_gpu_repro_probe' in sys.modules, os.environ['PYTHONHASHSEED'])"


@pytest.mark.parametrize("command", ["check", "exec"])
def test_a_child_with_its_own_environment_has_the_probe_and_the_modes_variables(project, command):
    project.write("train.py", STARTS)
    project.write("child.py", CHILD)
    project.write("src/from_src.py", "")
    if command == "check":
        printed = project.run(None, spec_of(TOGETHER), mode="deterministic").log_tail
    else:
        printed = project.cli("exec", "--", sys.executable, "train.py").stdout
    assert printed.splitlines() == ["True 0"] * 8


def test_the_steps_of_such_a_child_are_recorded(project):
    project.write("stage.py", TRAINING)
    recording = project.run("import subprocess, sys\nsubprocess.run([sys.executable, 'stage.py'], env={})")
    assert (recording.failure, recording.step_count) == (None, 10)


@pytest.mark.parametrize("line", ["python -I stage.py", "PYTHONPATH=src python stage.py"])
def test_a_child_that_loads_torch_without_the_probe_is_named_and_spoils_the_run(project, line):
    project.write("stage.py", TRAINING)
    recording = project.run(f"import os\nprint('x=1')\nos.system({line!r})", spec_of({"command": "python train.py"}))
    assert f"the probe was not loaded in `{line.removeprefix('PYTHONPATH=src ')}`" in recording.failure.message


def test_an_isolated_helper_that_needs_no_torch_is_harmless(project):
    script = "import os\nos.system('python -I -c \"import time; time.sleep(0.5)\"')\nprint('x=1')"
    assert project.run(script, spec_of(TOGETHER)).failure is None


def test_exec_warns_once_of_each_child_that_it_cannot_follow(project):
    script = """
        import os, subprocess, sys
        for _ in range(2):
            subprocess.run([sys.executable, "-I", "-c", "pass"])
        subprocess.run([sys.executable, "-c", "pass"])
        os.system("PYTHONPATH=src true")
    """
    done = project.cli("exec", "--", sys.executable, project.write("train.py", script))
    warnings = [line.split("`")[1] for line in done.stderr.splitlines() if "flags may not be enforced" in line]
    assert (done.exit_code, [text.split()[-1] for text in warnings]) == (0, ["-I", "PYTHONPATH=src"])


# The main thread misses the signal here every time. In a real pool that takes a rare coincidence.
WORKER_THAT_MISSES_SIGTERM = """
import multiprocessing, signal, threading, time, torch
def train(seed):
    torch.manual_seed(seed)
    torch.nn.Linear(4, 1)(torch.ones(4)).backward()
    threading.Thread(target=time.sleep, args=[600]).start()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ready.set()
    threading.Event().wait()
ready = multiprocessing.Event()
with multiprocessing.Pool(1) as pool:
    pool.apply_async(train, [1])
    ready.wait()
    time.sleep(0.2)
"""


def test_a_waiting_worker_ends_when_its_pool_terminates_it(project):
    checked = project.check(WORKER_THAT_MISSES_SIGTERM, "script: train.py\ntimeout: 60\nbudget: 0")
    assert checked.exit_code == 0, checked.stdout
