"""The bundled projects, checked whole. Each needs its framework, and skips without it."""

import importlib.util
import json
import shutil

import pytest

from helpers import ROOT, Project

pytestmark = pytest.mark.slow

NEEDS = {"trainer": "accelerate", "lightning": "lightning", "jax": "jax", "tensorflow": "tensorflow"}


def copy_of(name, tmp_path):
    if importlib.util.find_spec(NEEDS.get(name, "torch")) is None:
        pytest.skip(f"needs {NEEDS[name]}")
    return Project(shutil.copytree(ROOT / "examples" / name, tmp_path / name))


@pytest.mark.parametrize(
    ("name", "steps", "metric", "files"),
    [
        ("trainer", 60, "eval_accuracy", ["{out}/model.safetensors"]),
        ("lightning", 64, "val_loss", ["lightning_logs/version_0/checkpoints/epoch=1-step=64.ckpt"]),
        ("torchrun", 60, "test_mse", ["{out}/model.pt"]),
        ("notebook", 100, "accuracy", []),
        ("jax", 0, "loss", ["{out}/weights.npz"]),
        ("tensorflow", 0, "val_accuracy", ["{out}/model.keras"]),
    ],
)
def test_an_example_passes_unedited(tmp_path, name, steps, metric, files):
    checked = copy_of(name, tmp_path).cli("check")
    case = checked.case
    assert (checked.exit_code, case["steps_compared"], case["files_compared"]) == (0, steps, files), checked.stdout
    assert case["modes"]["deterministic"]["metrics"][metric]["max_delta"] == 0
    assert (case["problems"], "device" in case["environment"]) == ([], True)
    setting = {"jax": "XLA_FLAGS", "tensorflow": "enable_op_determinism"}.get(name, "use_deterministic_algorithms")
    assert setting in case["recipe"]["lines"][0]


@pytest.mark.parametrize(
    ("name", "spec", "from_step", "lost"),
    [
        ("resume", "gpu-repro.yml", 8, []),
        ("trainer", "resume.yml", 10, []),
        ("lightning", "resume.yml", 32, ["generator"]),
    ],
)
def test_an_example_resumes(tmp_path, name, spec, from_step, lost):
    checked = copy_of(name, tmp_path).cli("check", spec, "--budget", "0")
    assert checked.exit_code == 0, checked.stdout
    for case in checked.report["cases"]:
        assert case["resume"]["from_step"] == from_step
        assert [finding["state"] for finding in case["findings"]] == lost


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "culprit"),
    [
        ("notebook", "train.ipynb", "default_rng(seed)", "default_rng()", "default_rng()"),
        ("jax", "gpu-repro.yml", "args:", "args: --unseeded-shuffle", "order = "),
        ("tensorflow", "gpu-repro.yml", "args:", "args: --unseeded-noise", "noisy = "),
    ],
)
def test_an_unseeded_example_fails_at_its_line(tmp_path, name, file, old, new, culprit):
    project = copy_of(name, tmp_path)
    project.write(file, (project.root / file).read_text().replace(old, new))
    checked = project.cli("check")
    (finding,) = checked.findings("unseeded-rng")
    assert (checked.exit_code, finding["line"]) == (1, project.line_of(culprit, finding["file"])), checked.stdout
    assert finding["fix"]["confirmed_by"] == 2


@pytest.mark.parametrize(
    ("name", "script"),
    [
        (
            "jax",
            "import os, jax\nos.environ['XLA_FLAGS'] = ''\njax.numpy.ones(1)\n"
            "print('on', int('deterministic' in os.environ['XLA_FLAGS']))",
        ),
        (
            "tensorflow",
            "from tensorflow.python.framework import config\nprint('on', +config.is_op_determinism_enabled())",
        ),
    ],
)
def test_only_deterministic_mode_gets_the_frameworks_setting(tmp_path, name, script):
    project = copy_of(name, tmp_path)
    project.write("train.py", script)
    with project.runner(project.spec("script: train.py\nmetrics: {on: {pattern: '^on (.)'}}")) as run:
        assert [run(mode).readings["on"].value for mode in ("as-written", "deterministic")] == [0, 1]


def test_a_difference_that_the_frameworks_setting_cures_gets_it_as_its_fix(tmp_path):
    script = """
        import os, time, jax
        racy = "deterministic" not in os.environ.get("XLA_FLAGS", "")  # stands in for a GPU's atomic additions
        print("loss", jax.numpy.ones(1)[0].item() + racy * time.time())
    """
    spec = "script: train.py\nmetrics: {loss: {pattern: 'loss (.*)'}}"
    checked = copy_of("jax", tmp_path).check(script, spec)
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["code"], finding["fix"]["confirmed_by"]) == (0, "nondeterministic-op", 2)
    assert "XLA_FLAGS" in finding["fix"]["lines"][0]
    assert checked.case["recipe"]["lines"] == finding["fix"]["lines"]
    (machine,) = json.loads((checked.out / "recipe.json").read_text())["confirmed_on"]
    assert "JAX" in machine and "torch" not in machine


def test_tensorflows_own_event_files_are_found_and_the_runner_seeds_it(tmp_path):
    pytest.importorskip("tensorboard")  # tf.summary needs it, and TensorFlow no longer brings it along
    script = """
        import tensorflow as tf
        with tf.summary.create_file_writer("logs").as_default():
            tf.summary.scalar("loss", tf.random.uniform(()), step=1)
            tf.summary.histogram("accuracy", [1.0, 2.0], step=1)
    """
    project = copy_of("tensorflow", tmp_path)
    project.write("train.py", script)
    with project.runner(project.spec("script: train.py\nseeding: runner")) as run:
        one, again, other = (
            {name: r.value for name, r in run(seed=seed).undeclared_results.items()} for seed in (1, 1, 2)
        )
    assert list(one) == ["loss"] and 0 < one["loss"] < 1
    assert one == again != other
