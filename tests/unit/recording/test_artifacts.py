"""Output files that the real libraries wrote, taken apart without those libraries."""

import io
import pickle
import subprocess
import sys
import zipfile

import pytest

from gpu_repro.errors import Unreadable
from gpu_repro.recording.artifacts.output_files import read_parts
from gpu_repro.recording.artifacts.parts import CHUNK
from gpu_repro.recording.artifacts.safe_unpickle import SafeUnpickler

# Each folder is a run. Only "changed" has other results: one bit in one weight.
WRITER = """
import argparse, gzip, json, os, random, sys, time
import numpy as np, torch
from safetensors.torch import save_file

class Trap:
    def __reduce__(self):
        return os.mkdir, (sys.argv[1] + "/trap",)

for run in ("first", "again", "changed"):
    os.mkdir(folder := f"{sys.argv[1]}/{run}")
    os.chdir(folder)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 2))
    model[1].weight.data.view(torch.int32)[-1, -1] += run == "changed"
    state, bit = model.state_dict(), int(run == "changed")
    noise = {"time": time.time(), "rng_state": torch.tensor([random.random()]), "trap": Trap(),
             "best_k_models": {f"logs/{random.random()}/last.ckpt": torch.ones(1)},
             "args": argparse.Namespace(name=str(random.random()), port=random.random())}
    torch.save({"model": state, **noise}, "zip.pt")
    torch.save({"model": state, **noise}, "old.pt", _use_new_zipfile_serialization=False)
    torch.save(model, "whole.pt")
    torch.jit.script(model).save("script.pt")
    save_file(state, "model.safetensors", {"saved": str(time.time())})
    np.savez_compressed("model.npz", **{name: value.numpy() for name, value in state.items()})
    flat = torch.tensor([random.random(), 1, 2, 3, 4 + bit, random.random()])
    torch.save({"a": flat[1:3], "b": flat[3:5], "half": flat[3:5].bfloat16(), "none": flat[:0],
                "byte": flat[3:5].to(torch.float8_e4m3fn)}, "views.pt")
    torch.save({"w": torch.ones(1), "array": np.array([bit]), "list": [bit], "val_acc": np.float32(bit)}, "beside.pt")
    torch.save({"labels": ["cat", "dog"][bit:], "where": folder}, "plain.pt")
    torch.save({"ids": "x" * 9_000_000, "w": state["1.weight"]}, "long.pt")
    json.dump({"label": ["cat", "dog"][bit], "train_runtime": time.time(), "best": folder}, open("results.json", "w"))
    with gzip.GzipFile("rows.gz", "wb", mtime=random.randrange(10**9)) as file:
        file.write(b"%d" % bit)
    nan = torch.full((3,), torch.nan)
    mask, padded = torch.full((3,), -torch.inf), torch.cat([nan, torch.ones(1)])
    torch.save({"mask": mask, "padded": padded, "dead": nan.bfloat16()}, "nan.pt")
torch.save({"big": torch.zeros(100_000_000)}, "../big.pt")
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    subprocess.run([sys.executable, "-W", "ignore", "-c", WRITER, folder], check=True)
    yield folder
    (folder / "big.pt").unlink()


def differing(runs, run, name):
    one, other = (set(read_parts(runs / which / name, runs / which)) for which in ("first", run))
    return sorted({part.name for part in one ^ other})


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("zip.pt", ["model.1.weight"]),
        ("old.pt", ["model.1.weight"]),
        ("whole.pt", ["1.weight"]),
        ("script.pt", ["1.weight"]),
        ("model.safetensors", ["1.weight"]),
        ("model.npz", ["1.weight"]),
        ("views.pt", ["b", "byte", "half"]),
        ("beside.pt", ["array", "list", "val_acc"]),
        ("plain.pt", ["labels.0", "labels.1"]),
        ("long.pt", ["data/0"]),
        ("results.json", ["label"]),
        ("rows.gz", [""]),
    ],
)
def test_only_what_differs_is_named(runs, name, parts):
    assert differing(runs, "again", name) == []
    assert differing(runs, "changed", name) == parts
    assert not (runs / "trap").exists()


def test_a_tensor_that_is_all_nan_is_noticed(runs):
    assert [part.name for part in read_parts(runs / "first/nan.pt", runs) if part.all_nan] == ["dead"]


@pytest.mark.parametrize("name", ["zip.pt", "old.pt", "model.safetensors", "model.npz", "rows.gz"])
def test_half_a_file_is_an_error(runs, tmp_path, name):
    content = (runs / "first" / name).read_bytes()
    for length in (len(content) // 2, len(content) - 3):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(Unreadable, match=r"cut short|damaged"):
            read_parts(tmp_path / name, tmp_path)


def test_archives_in_a_row_are_all_compared(runs, tmp_path):
    for run in ("first", "changed"):
        (tmp_path / run).write_bytes((runs / run / "whole.pt").read_bytes() + (runs / "first/whole.pt").read_bytes())
        assert zipfile.is_zipfile(tmp_path / run)
    assert read_parts(tmp_path / "first", tmp_path) != read_parts(tmp_path / "changed", tmp_path)


def test_the_runs_own_folder_is_no_difference(tmp_path):
    for run in ("9", "10"):
        (tmp_path / run).write_bytes(b"x" * (CHUNK - 5) + bytes(tmp_path / run) + b"/out")
    assert read_parts(tmp_path / "9", tmp_path / "9") == read_parts(tmp_path / "10", tmp_path / "10")


def test_what_is_hashed_of_a_pickled_class_does_not_name_our_modules():
    assert repr(SafeUnpickler(io.BytesIO(pickle.dumps(complex))).load()) == "<class 'stub.complex'>"


def test_a_large_checkpoint_takes_little_memory_and_no_framework(runs):
    script = f"""
import pathlib, re, sys
from gpu_repro.recording.artifacts.output_files import read_parts
import gpu_repro.cli.main, gpu_repro.pipeline, gpu_repro.recording.metrics.sources.tensorboard
(part,) = read_parts(pathlib.Path({str(runs / "big.pt")!r}), pathlib.Path("/run"))
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
print(part.name, peak < 100, sorted({{"torch", "numpy", "tensorflow", "jax"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "big True []\n"
