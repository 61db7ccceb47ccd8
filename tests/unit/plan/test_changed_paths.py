"""Which changes touch a spec's `paths`, in real repositories."""

import subprocess

import pytest

from gpu_repro.plan.changed_paths import CannotTell, is_touched
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.util.git import git
from rig import commit_all

FILES = ("app/train.py", "app/requirements.txt", "lib/deep/ops.py", "lib2/ops.py", "real/a.py", "top.cfg", "README.md")


@pytest.fixture
def prepare(project):
    def run(paths):
        for name in FILES:
            project.write(name, name)
        (project.root / "lib/link").symlink_to("../real")
        text = f"script: train.py\nenvironment: {{requirements: requirements.txt}}\npaths: {paths}\n"
        return load_spec(project.write("app/gpu-repro.yml", text), Overrides()), commit_all(project.root)

    return run


@pytest.mark.parametrize(
    ("paths", "changed", "touched"),
    [
        ("[lib/]", "lib/deep/ops.py", True),
        ("./lib", "lib/new file.py", True),
        ("lib", "lib2/ops.py", False),
        ("lib", "real/a.py", True),
        ("['**/*.cfg']", "top.cfg", True),
        ("['lib/*.py']", "lib/deep/ops.py", True),
        ("['lib/*.py']", "README.md", False),
        ("lib", "app/train.py", True),
        ("lib", "app/requirements.txt", True),
        ("lib", "app/gpu-repro.yml", True),
    ],
)
def test_a_change_counts_whether_or_not_it_is_committed(project, prepare, paths, changed, touched):
    spec, base = prepare(paths)
    project.write(changed, "changed")
    assert is_touched(spec, base) == touched
    commit_all(project.root)
    assert is_touched(spec, base) == touched


def test_a_file_that_moves_away_counts(project, prepare):
    spec, base = prepare("lib")
    (project.root / "lib/deep/ops.py").rename(project.root / "ops.py")
    commit_all(project.root)
    assert is_touched(spec, base)


def test_a_submodule_that_moves_counts_for_a_path_within_it(project, prepare):
    project.write("vendor/kernels/op.py", "")
    commit_all(project.root / "vendor")
    subprocess.run(["git", "init", "-q", project.root], check=True)
    assert git(project.root, "submodule", "add", "./vendor", "vendor") is not None
    spec, base = prepare("vendor/kernels")
    assert not is_touched(spec, base)
    commit_all(project.root / "vendor")
    commit_all(project.root)
    assert is_touched(spec, base)


@pytest.mark.parametrize(("paths", "ref", "words"), [("lib", "c" * 40, "no commit"), ("[lib, lbi]", "HEAD", "'lbi'")])
def test_an_unknown_commit_or_a_misspelt_path_is_no_reason_to_skip(prepare, paths, ref, words):
    with pytest.raises(CannotTell, match=words):
        is_touched(prepare(paths)[0], ref)
