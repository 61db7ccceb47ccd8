"""Output files that the real libraries wrote, taken apart without those libraries."""

import contextlib
import json
import pickle
import random
import subprocess
import sys
import time
import zipfile

import pytest

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Policy
from gpu_repro.errors import Unreadable
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.checkpoints.streams import CHUNK
from gpu_repro.recording.artifacts.output_files import read_parts
from gpu_repro.spec.model import Ignored

# Each folder is a run. Only "changed" has other results: one bit in one weight.
WRITER = """
import argparse, datetime, gzip, json, os, pathlib, pickle, random, sys, time
import torch.distributed.checkpoint as dcp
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
    torch.seed()
    noise = {"begun": time.time(), "made": datetime.datetime.now(), "text": datetime.datetime.now().isoformat(),
             "a": torch.get_rng_state(), "b": random.Random().getstate(), "c": np.random.RandomState().get_state(),
             "d": np.random.default_rng(), "e": torch.Generator().manual_seed(torch.seed()), "trap": Trap(),
             "best_k_models": {f"logs/{os.urandom(4).hex()}/checkpoints/last.ckpt": torch.ones(1)},
             "args": argparse.Namespace(out=pathlib.Path(folder), port=random.random())}
    torch.save({"model": state, **noise}, "zip.pt")
    torch.save({"model": state, **noise}, "old.pt", _use_new_zipfile_serialization=False)
    torch.save(model, "whole.pt")
    torch.jit.script(model).save("script.pt")
    save_file(state, "model.safetensors", {"saved": str(time.time())})
    np.savez_compressed("model.npz", **{name: value.numpy() for name, value in state.items()})
    flat = torch.tensor([random.random(), 1, 2, 3, 4 + bit, random.random()])
    torch.save({"a": flat[1:3], "b": flat[3:5], "half": flat[3:5].bfloat16(), "none": flat[:0],
                "byte": flat[3:5].to(torch.float8_e4m3fn)}, "views.pt")
    beside = {"w": torch.ones(1), "array": np.array([bit]), "list": [0] * 99 + [bit], "scalar": np.float32(bit),
              "int": torch.tensor([bit]), "tuple": (1, bit), "scores": {"a": 0.5 + bit}, "word": "ab"[bit],
              "space": argparse.Namespace(n=bit), "shape": torch.ones((2, 3) if bit else (3, 2)),
              "dtype": torch.zeros(1, dtype=[torch.int32, torch.float32][bit]), "set": {"a", "b", bit},
              "sparse": torch.eye(2).roll(bit, 0).to_sparse(), "rng_loss": torch.tensor(0.5 + bit),
              "sha": ["deadbeef01", "deadbeef02"][bit], "day": f"2001-01-0{1 + bit}", "column": torch.eye(2)[:, bit],
              "images": [f"data/{n:08x}a.jpg" for n in range(9)][:: 1 - 2 * bit],
              "quantized": torch.quantize_per_tensor(torch.zeros(2), 1.0 + bit, 0, torch.qint8)}
    torch.save(beside, "beside.pt")
    pickle.dump({"model": state, "array": np.arange(999) + bit, **noise}, open("plain.pkl", "wb"))
    dcp.save({"model": state}, checkpoint_id="sharded")
    torch.save({"labels": ["cat", "dog"][bit:], "where": folder}, "plain.pt")
    torch.save({"ids": "x" * 9_000_000, "w": state["1.weight"]}, "long.pt")
    json.dump({"label": ["cat", "dog"][bit], "train_runtime": time.time(), "best": folder}, open("results.json", "w"))
    rows = [{"ms_ssim": 0.5, "loss": n * bit, "train_runtime": random.random()} for n in range(3)]
    open("any.jsonl", "w").writelines(json.dumps(row) + "\\n" for row in rows)
    open("any.csv", "w").write(f"title\\nid,ms_ssim,time\\n1,{bit},{random.random()}\\nmean,0,0\\n")
    open("total.csv", "w").write(f"id,loss\\n1,1\\nmean,{bit}\\n")
    open("gaps.csv", "w").write("id,loss\\n" + ["1,\\n2,5", "1,5\\n2,"][bit])
    with gzip.GzipFile("rows.gz", "wb", mtime=random.randrange(10**9)) as file:
        file.write(b"%d" % bit)
    nan = torch.full((3,), torch.nan)
    mask, padded = torch.full((3,), -torch.inf), torch.cat([nan, torch.ones(1)])
    torch.save({"mask": mask, "padded": padded, "dead": nan.bfloat16()}, "nan.pt")
torch.save({"big": torch.zeros(100_000_000)}, "../big.pt")
"""
BESIDE = """array column day dtype images int list quantized.quantizer.1 rng_loss scalar scores.a set sha shape space.n
sparse.1.0 tuple word"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    subprocess.run([sys.executable, "-W", "ignore", "-c", WRITER, folder], check=True)
    yield folder
    (folder / "big.pt").unlink()


def evidence(runs, run, name, policy=None):
    one, other = (read_parts(runs / which / name, runs / which) for which in ("first", run))
    return contents_evidence(one, other, name, policy)


def contents_evidence(one, other, name="f", policy=None):
    return list(file_contents.evidence_in(one, other, name, Difference(0, Aspect.FILE, name), policy or Policy()))


def differing(runs, run, name):
    """Every key that counts, found by following the advice to ignore the first."""
    keys = []
    while True:
        policy = Policy(tuple(Ignored(key, "") for key in keys))
        found = [item for item in evidence(runs, run, name, policy) if isinstance(item, Difference)]
        if not found:
            return sorted(keys)
        keys.append(found[0].ignorable_as)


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
        ("beside.pt", BESIDE.split()),
        ("plain.pt", ["labels"]),
        ("long.pt", ["w"]),
        ("results.json", ["label"]),
        ("rows.gz", ["rows.gz"]),
        ("plain.pkl", ["array", "model.1.weight"]),
        ("sharded/__0_0.distcp", ["model.1.weight"]),
        ("sharded/.metadata", []),
        ("any.jsonl", ["loss"]),
        ("any.csv", ["ms_ssim"]),
        ("total.csv", ["loss"]),
        ("gaps.csv", ["loss"]),
    ],
)
def test_only_what_differs_is_named(runs, name, parts):
    assert differing(runs, "again", name) == []
    assert differing(runs, "changed", name) == parts
    assert not (runs / "trap").exists()


def test_what_differs_and_does_not_count_is_listed(runs):
    of_the_run = ["begun", "made", "text", "best_k_models.logs/*/checkpoints/last.ckpt", "args.out"]
    assert set(evidence(runs, "again", "zip.pt")) == {
        NotCompared("args.port in zip.pt", "a fact about the machine or the run"),
        *(NotCompared(f"{key} in zip.pt", file_contents.OF_THE_RUN) for key in of_the_run),
        *(NotCompared(f"{key} in zip.pt", file_contents.RNG_STATE) for key in "abcde"),
    }
    assert evidence(runs, "again", "any.jsonl") == [NotCompared("train_runtime in any.jsonl", "a timing")]


def test_a_difference_in_shape_is_named(runs):
    one, other = (
        [p for p in read_parts(runs / r / "beside.pt", runs) if p.name == "shape"] for r in ("first", "changed")
    )
    assert contents_evidence(one, other)[0].name == "f (shape, float32 [3, 2] against float32 [2, 3])"


@pytest.mark.parametrize(
    ("head", "counts"),
    [
        ({"net": [1, 2], "ema": [3, 4], "epoch": 1}, False),
        ({"model": [1, 2], "ema": [3, 4], "epoch": 1, "optimizer": [5]}, False),
        ({"model": [1, 2], "verbose": True}, False),
        ({"model": [3, 4], "ema": [1, 2], "epoch": 1}, True),
        ({"model": [[1], [2]], "ema": [3, 4], "epoch": 1}, True),
        ({"net": [1, 9], "ema": [3, 4], "epoch": 1}, True),
    ],
)
def test_a_commit_may_rename_add_and_remove_keys(tmp_path, head, counts):
    def parts(value):
        (tmp_path / "f.json").write_text(json.dumps(value))
        return read_parts(tmp_path / "f.json", tmp_path)

    sides = parts({"model": [1, 2], "ema": [3, 4], "epoch": 1}), parts(head)
    assert [type(item) for item in contents_evidence(*sides)] == [Difference]
    found = contents_evidence(*sides, policy=Policy(sides_differ=True))
    assert [type(item) for item in found] == [Difference if counts else NotCompared]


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


@pytest.mark.parametrize(
    ("one", "other", "counts"),
    [
        ("saved/net/1229_223530", "saved/net/1229_223541", False),
        ("runs/29-12-26_22-35/best.pt", "runs/29-12-26_22-36/best.pt", False),
        ("NOW_model_run_4460", "NOW_model_run_4471", False),
        ("logs/NOW_run_77/last.pt", "logs/NOW_run_78/last.pt", False),
        ("model_run_4460", "model_run_4471", True),
        ("NOW_acc_0.93", "NOW_acc_0.94", True),
        ("logs/NOW/checkpoint-500", "logs/NOW/checkpoint-600", True),
        ("out/checkpoint-120000", "out/checkpoint-130000", True),
        ("out/epoch=12-0.873412.ckpt", "out/epoch=12-0.873413.ckpt", True),
    ],
)
def test_a_time_stamp_in_a_saved_path_is_no_difference_and_a_step_or_a_score_is(tmp_path, one, other, counts):
    for name, path in (("one.json", one), ("other.json", other)):
        (tmp_path / name).write_text(f'{{"folder": "{path}"}}'.replace("NOW", time.strftime("%Y-%m-%d_%H_%M_%S")))
    (found,) = contents_evidence(*(read_parts(tmp_path / name, tmp_path) for name in ("one.json", "other.json")))
    assert isinstance(found, NotCompared) != counts


def test_the_runs_own_folder_is_no_difference(tmp_path):
    for run in ("9", "10"):
        (tmp_path / run).write_bytes(b"x" * (CHUNK - 5) + bytes(tmp_path / run) + b"/out")
    sides = (read_parts(tmp_path / run, tmp_path / run) for run in ("9", "10"))
    assert contents_evidence(*sides) == [NotCompared("f", file_contents.OF_THE_RUN)]


@pytest.mark.parametrize("name", ["zip.pt", "old.pt", "beside.pt", "plain.pkl", "model.safetensors", "model.npz"])
def test_a_file_with_random_damage_is_read_or_refused(runs, tmp_path, name):
    chance, content = random.Random(0), (runs / "first" / name).read_bytes()
    for _ in range(100):
        damaged = bytearray(content)
        damaged[chance.randrange(min(len(content), 3000))] = chance.randrange(256)
        (tmp_path / name).write_bytes(damaged)
        with contextlib.suppress(Unreadable):
            read_parts(tmp_path / name, tmp_path)


def test_sizes_that_a_file_states_take_no_memory(tmp_path):
    nested = []
    for _ in range(60):
        nested = [nested, nested]
    pickles = {
        "memo": [b"\x80\x02]r" + (1 << 26).to_bytes(4, "little") + b"."],
        "string": [b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little") + b"."],
        "dicts": [b"\x80\x02", *[b"}" * CHUNK] * 320],
        "numbers": [b"\x80\x02(" + b"G12345678" * 3_000_000],
        "nested": [pickle.dumps(nested, 2)],
    }
    for name, chunks in pickles.items():
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("a/version", "3")
            with archive.open("a/data.pkl", "w") as member:
                member.writelines(chunks)
    script = f"""
import pathlib, re
from gpu_repro.errors import Unreadable
from gpu_repro.recording.artifacts.output_files import read_parts
for name in {list(pickles)}:
    try:
        read_parts(pathlib.Path(name), pathlib.Path("/run"))
    except Unreadable as error:
        print(name, str(error).partition(",")[0])
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    *refused, megabytes = done.stdout.splitlines()
    assert (refused, int(megabytes) < 250) == (["memo is damaged", "string is cut short"], True)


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
