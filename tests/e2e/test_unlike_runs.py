"""The first run leaves a cache, a checkpoint or something that we cannot see, and later runs find it."""

import pytest

from faults import TOGETHER, spec_of
from gpu_repro.probe.protocol.events import OutsideFileRead
from helpers import TRAINING

CACHED = """
import os, torch
torch.manual_seed(0)
if os.path.exists(CACHE):
    features = torch.load(CACHE)
else:
    features = torch.randn(8, 4)
    torch.save(features, CACHE)
"""
RESUMING = """
import os, torch
torch.manual_seed(0)
model, start = torch.nn.Linear(4, 1), 0
if os.path.exists(LAST):
    start, weights = torch.load(LAST)
    model.load_state_dict(weights)
for step in range(start, start + 5):
    model(torch.ones(8, 4)).square().mean().backward()
    model.weight.data -= 0.01 * model.weight.grad
    torch.save((step + 1, model.state_dict()), LAST)
"""
UNSEEDED_AFTER_CACHE = CACHED + TRAINING.replace("torch.manual_seed(0)\n", "")


def summary(checked):
    return checked.exit_code, [(f["code"], f["severity"], f["line"]) for f in checked.findings() if f["line"]]


def test_a_cache_outside_the_project_that_changes_later_runs_fails(project, tmp_path):
    checked = project.check(f"CACHE = {str(tmp_path / 'features.pt')!r}{UNSEEDED_AFTER_CACHE}")
    assert summary(checked) == (1, [("cache-dependent", "error", project.line_of("torch.load"))])
    assert checked.case["recipe"] is None


@pytest.mark.parametrize("seeds_again", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_cache_in_the_project_is_tried_warm_and_only_warns(project, seeds_again):
    checked = project.check(f"CACHE = 'features.pt'{CACHED + TRAINING if seeds_again else UNSEEDED_AFTER_CACHE}")
    assert summary(checked) == (0, [] if seeds_again else [("cache-dependent", "warning", project.line_of("exists"))])
    assert checked.case["runs"][-1]["purpose"] == "start with the first run's cache"
    assert not (project.root / "features.pt").exists()


def test_runs_that_resume_from_outside_the_project_fail(project, tmp_path):
    checked = project.check(f"LAST = {str(tmp_path / 'last.pt')!r}{RESUMING}")
    assert summary(checked) == (1, [("outside-file", "error", project.line_of("torch.load"))])
    assert len(checked.case["runs"]) == 4


@pytest.mark.parametrize("require", ["deterministic", "as-written"])
def test_a_first_run_that_is_unlike_the_others_is_one_of_those_that_decide(project, tmp_path, require):
    script = f"""
        import os
        print("x=%d" % os.path.isdir("{tmp_path}/sign"))
        os.makedirs("{tmp_path}/sign", exist_ok=True)
    """
    checked = project.check(script, spec_of({"command": "cd . && python train.py"}, require=require))
    assert (checked.exit_code, checked.agreement(require)) == (1, "diverged")


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_recipe_is_confirmed_only_if_the_difference_comes_back_without_it(project, tmp_path, comes_back):
    script = f"""
        import os
        is_as_written, count = "CUBLAS_WORKSPACE_CONFIG" not in os.environ, len(os.listdir({str(tmp_path)!r}))
        if is_as_written:
            os.makedirs(f"{tmp_path}/{{count * {comes_back}}}", exist_ok=True)
        print(f"x={{count * is_as_written}}")
    """
    checked = project.check(script, spec_of({"command": "cd . && python train.py"}))
    assert (checked.exit_code, checked.agreement("as-written")) == (0, "diverged")
    assert (checked.case["recipe"] is not None) == (checked.out / "recipe.json").exists() == comes_back
    assert any("no recipe is confirmed" in problem["message"] for problem in checked.case["problems"]) != comes_back


LIBRARY = """
import os, pathlib
def load(name):
    path = pathlib.Path(os.environ["SHARED"], name)
    if not path.exists():
        path.write_text("made")
    return path.read_text()
def compile_kernel(name):
    return load(name)
"""


def test_a_librarys_compiled_code_is_no_outside_file_and_its_data_is(project, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY)
    project.write(
        "train.py",
        """
        import library
        library.compile_kernel("index.bin")
        library.load("add.sm90.ptx"), library.load("add.json")
        library.load("tokens.bin")
        """,
    )
    env = {"PYTHONPATH": str(tmp_path / "site-packages"), "SHARED": str(tmp_path)}
    with project.runner(project.spec(spec_of(TOGETHER, env=env))) as run:
        _, second = run(), run()
    assert [read.path for read in second.events(OutsideFileRead)] == [str(tmp_path / "tokens.bin")]


def test_a_cache_that_is_renamed_into_place_and_only_mapped_is_noticed(project, tmp_path):
    script = f"""
        import mmap, os, posix
        path = {str(tmp_path / "table.arrow")!r}
        if not os.path.isfile(path):
            os.write(posix.open(path + ".tmp", os.O_WRONLY | os.O_CREAT), b"rows")
            os.rename(path + ".tmp", path)
        table = mmap.mmap(posix.open(path, os.O_RDONLY), 0, prot=mmap.PROT_READ)
    """
    project.write("train.py", script)
    with project.runner(project.spec(spec_of(TOGETHER))) as run:
        first, second = run(), run()
    assert [[read.site.line for read in one.events(OutsideFileRead)] for one in (first, second)] == [[], [3]]
