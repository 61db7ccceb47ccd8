"""`exec --record` and `diff`."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from gpu_repro.cli.main import main
from helpers import Project

SCRIPT = """
import os, sys, torch
torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1))
fault = os.environ.get("FAULT", "")
for step in range(1, 401):
    batch = torch.randn(8, 4) + (fault == "batch" and step == 300)
    (model(batch).square().mean() * (1 + 2e-7 * (fault == "rounding") + (fault == "bug" and step > 299))).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.001 * parameter.grad
        if fault == "bit" and step == 300:
            model[1].weight.view(torch.int32)[0, 3] ^= 1
    model.zero_grad()
    if fault == "kill" and step == 300:
        os.kill(os.getpid(), 9)
print("done")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives the recording of a run with that fault."""
    project = Project(tmp_path_factory.mktemp("real") / "project")
    project.write("train.py", SCRIPT)

    def record(fault):
        if not (project.root / fault).exists():
            env = {"FAULT": fault, "OMP_NUM_THREADS": "2" if fault == "bit" else "1"}
            done = project.cli("exec", "--record", fault, "--", "python", "train.py", env=env)
            assert done.exit_code == (-signal.SIGKILL if fault == "kill" else 0), done.stderr
        return project.root / fault

    return record


@pytest.fixture
def diff(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `main` would take pytest's

    def run(one, other):
        code = main(["diff", str(one), str(other)])
        text = "".join(capsys.readouterr())
        assert "Traceback" not in text
        return code, text

    return run


def test_equal_runs_are_the_same(recorded, diff):
    code, text = diff(recorded("none"), recorded("none again"))
    assert (code, text.splitlines()[0]) == (0, "SAME: The runs are identical, in all 400 steps.")


def test_one_flipped_bit_is_found_with_what_differed_in_the_environment(recorded, diff):
    code, text = diff(recorded("none"), recorded("bit"))
    assert code == 1 and "at step 300, in the weight model.1.weight." in text
    assert "- OMP_NUM_THREADS: 1 and 2" in text


def test_a_killed_run_can_be_read_and_is_not_called_the_same(recorded, diff):
    code, text = diff(recorded("none"), recorded("kill"))
    assert code == 2 and "identical for 289 steps" in text and "breaks off" in text


def on_another_gpu(recording, copy):
    """Only the device's name changes, and the checksums with it."""
    import zlib

    shutil.copytree(recording, copy)
    for path in copy.glob("*.jsonl"):
        lines, checksum = [], 0
        for line in path.read_bytes().replace(b'"device":"CPU"', b'"device":"T4"').splitlines(keepends=True):
            if line.startswith(b'{"t":"checksum"'):
                line = json.dumps(json.loads(line) | {"lines": checksum}, separators=(",", ":")).encode() + b"\n"
            else:
                checksum = zlib.crc32(line, checksum)
            lines.append(line)
        path.write_bytes(b"".join(lines))
    return copy


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [("rounding", 0, "up to rounding"), ("bug", 1, "From step 300"), ("batch", 1, "at step 300, in the batch")],
)
def test_across_devices_the_inputs_count_exactly_and_the_rest_by_size(recorded, diff, tmp_path, fault, expected, words):
    code, text = diff(recorded("none"), on_another_gpu(recorded(fault), tmp_path / "other"))
    assert code == expected and words in text and "The devices differ, CPU and T4" in text
    assert diff(recorded("none"), recorded(fault))[0] == 1


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def largest(folder, pattern):
    return max(folder.glob(pattern), key=lambda path: path.stat().st_size)


DAMAGE = {
    "a flipped bit in a line": lambda folder: flip(largest(folder, "*.jsonl"), 30_000),
    "a flipped bit in a fingerprint": lambda folder: flip(largest(folder, "*.bin"), 1_000),
    "no fingerprints": lambda folder: largest(folder, "*.bin").unlink(),
    "no lines": lambda folder: largest(folder, "*.jsonl").unlink(),
    "cut short": lambda folder: os.truncate(largest(folder, "*.jsonl"), 30_000),
    "other lines": lambda folder: largest(folder, "*.jsonl").write_text('{"loss": 1}\n'),
    "another description": lambda folder: (folder / "recording.json").write_text("[]"),
    "a later version": lambda folder: (folder / "recording.json").write_text('{"version": 2}'),
    "no description": lambda folder: (folder / "recording.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_recording_is_never_the_same_even_as_itself(recorded, diff, tmp_path, damage):
    copy = shutil.copytree(recorded("none"), tmp_path / "copy")
    DAMAGE[damage](copy)
    assert [diff(copy, other)[0] for other in (copy, recorded("none"))] == [2, 2]


def test_a_folder_that_holds_anything_is_refused_before_the_command_starts(recorded, project):
    done = project.cli("exec", "--record", recorded("none"), "--", "touch", "started")
    assert done.exit_code == 2 and "not empty" in done.stderr and not (project.root / "started").exists()


def test_training_goes_on_when_the_record_cannot_be_written(recorded, project, diff):
    project.write("train.py", SCRIPT)
    words = f"ulimit -f 80; exec {sys.executable} -m gpu_repro exec --record full -- python -B train.py"
    done = subprocess.run(["sh", "-c", words], cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("the recording ends here")) == (0, "done\n", 1)
    code, text = diff(project.root / "full", recorded("none"))
    assert code == 2 and "The runs are identical for" in text


def test_checkpoints_are_compared_by_value(diff, tmp_path):
    for name, bias in {"a": 0.0, "b": 0.0, "c": 1.0}.items():
        (tmp_path / name).mkdir()
        torch.save({"model": {"weight": torch.ones(3), "bias": torch.full([3], bias)}}, tmp_path / name / "last.pt")
    assert diff(tmp_path / "a", tmp_path / "b")[0] == 0
    code, text = diff(tmp_path / "a/last.pt", tmp_path / "c/last.pt")
    assert code == 1 and "model.bias" in text and "model.weight" not in text
    (tmp_path / "b/extra.json").write_text("{}")
    assert diff(tmp_path / "a", tmp_path / "b")[0] == 1
    os.truncate(tmp_path / "a/last.pt", 500)
    for path in (tmp_path / "a/last.pt", tmp_path / "b/extra.json", tmp_path / "missing"):
        assert diff(path, path)[0] == 2
