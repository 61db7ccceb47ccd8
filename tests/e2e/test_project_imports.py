"""A project that is installed as editable, or is on PYTHONPATH, is still imported from each run's own copy."""

import pytest

from gpu_repro.probe.project_imports import _CopyFinder
from gpu_repro.probe.protocol.settings import Edit

# It keeps a random number beside itself, as a data module keeps its split.
CACHING = """
import pathlib, random
cache = pathlib.Path(__file__).with_name("split.txt")
if not cache.exists():
    cache.write_text(str(random.randrange(10**12)))
X = cache.read_text()
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == "mylib" else None
sys.meta_path.append(Finder())
"""
SPEC = "script: train.py\nmetrics: {x: {pattern: 'x=(\\d+)'}}"


@pytest.mark.parametrize("install", ["path entry", "finder"])
def test_runs_share_nothing_that_the_package_keeps_beside_itself(project, tmp_path, monkeypatch, install):
    init = project.write("src/mylib/__init__.py", "")
    project.write("src/mylib/data.py", CACHING)
    project.write("train.py", "from mylib.data import X\nprint(f'x={X}')")
    (tmp_path / "sitecustomize.py").write_text(FINDER.format(init=str(init)))
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src" if install == "path entry" else tmp_path))
    with project.runner(project.spec(SPEC)) as run:
        values = {run().readings["x"].value for _ in range(2)}
    assert len(values - {None}) == 2
    assert not init.with_name("split.txt").exists()


def test_an_edit_that_we_try_reaches_the_package(project, monkeypatch):
    project.write("src/mylib.py", "X = 1")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src"))
    result = project.run("import mylib\nprint(f'x={mylib.X}')", SPEC, edits=(Edit("src/mylib.py", 5, "7"),))
    assert result.readings["x"].value == 17


@pytest.mark.parametrize("is_base", [False, True])
def test_an_environment_inside_the_project_keeps_its_path(tmp_path, is_base):
    """Under another one, its standard library would pass for the user's code."""
    checkout, copy = tmp_path / "checkout", tmp_path / "copy"
    library = checkout / "env" / "lib" / "python3.12"
    library.mkdir(parents=True)
    copy.mkdir()
    (copy / "env").symlink_to(checkout / "env")
    assert _CopyFinder(str(copy), str(checkout), is_base).redirect(str(library)) == str(library)
