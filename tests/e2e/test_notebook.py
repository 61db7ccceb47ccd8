"""Notebooks, as Jupyter's own library saves them."""

import json
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from gpu_repro.cli.init.detect import guess_project
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import NOTEBOOK
from gpu_repro.model.finding import Finding
from gpu_repro.notebook.cells import Notebook, read_cells
from gpu_repro.probe.protocol.events import SeedCall
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.recording.source_lines import read_source_line
from helpers import TRAINING

NAME = "my notes/学習.ipynb"
SPEC = f"script: {NAME}\nmetrics: {{f1: {{pattern: 'f1 ([\\d.]+)'}}}}"
WITH_IPYTHON, WITHOUT = [], ["-S"]


def save(project, *cells):
    code = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    path = project.write(NAME, "")
    nbformat.write(new_notebook(cells=[new_markdown_cell('The "source": ["of"] it\nall'), *code]), path)
    return path


def launch(path, options):
    return subprocess.run([sys.executable, *options, NOTEBOOK / "launch.py", path], capture_output=True, text=True)


@pytest.mark.parametrize("options", [WITH_IPYTHON, WITHOUT])
def test_cells_run_as_in_jupyter(project, options):
    project.write("my notes/cells.py", "WORD = open('word.txt').read()")
    project.write("my notes/word.txt", "beside")
    path = save(
        project,
        "%matplotlib inline\n%load_ext autoreload\nimport asyncio, inspect, pickle, cells",
        "\n%%time\ndef twice(x):\n    return 2 * x",
        new_code_cell("1 / 0", metadata={"tags": ["skip-execution"]}),
        new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        "'hidden';",
        "%time y = await asyncio.sleep(0, 2)",
        "pickle.loads(pickle.dumps(twice))(y), cells.WORD, inspect.getsource(twice)",
    )
    done = launch(path, options)
    assert (done.returncode, done.stdout) == (0, "(4, 'beside', 'def twice(x):\\n    return 2 * x\\n')\n"), done.stderr


@pytest.mark.parametrize(
    ("options", "cell", "message"),
    [
        (WITHOUT, "1 / 0", "in <module>\n    1 / 0\n"),
        (WITHOUT, "!echo hello", "install IPython"),
        (WITH_IPYTHON, "%%capture shown\n1 / 0", "failed in cell 3."),
        (WITH_IPYTHON, "!echo hello\n%nothing", "failed in cell 3."),
    ],
)
def test_a_cell_that_fails_ends_the_run(project, options, cell, message):
    done = launch(save(project, "x = 1", cell, "print('went on')"), options)
    assert (done.returncode, message in done.stderr, "went on" in done.stdout) == (1, True, False), done.stderr


def test_a_notebook_is_watched_stopped_and_has_the_variables_from_its_start(project):
    first = "import os, sys\nprint('f1', int(not sys.flags.hash_randomization) + int(os.environ['GPU_REPRO_SEED']))"
    save(project, first, TRAINING.replace("range(10)", "range(10**9)"), "print('f1 0')")
    result = project.run(None, f"{SPEC}\nsteps: 4", mode="deterministic", seed=5)
    assert (result.exit.code, result.step_count, result.stopped, result.readings["f1"].value) == (0, 4, True, 6)
    (seeding,) = (call.site for call in result.events(SeedCall))
    assert seeding == (NAME, project.line_of("manual_seed", NAME))
    finding = result.source_lines[0].attach_to(Finding("seed-ignored", "error", "", *seeding))
    assert (finding.source, finding.evidence[0][:24]) == ("torch.manual_seed(0)", "This is line 3 of cell 3")


def test_a_notebook_on_one_line_still_has_its_cells(project):
    path = save(project, "a = 1\nb = 2", "c = 3\nd = 4")
    path.write_text(json.dumps(json.loads(path.read_text())))
    line = read_source_line(Site(NAME, 4), project.root, Notebook(NAME, read_cells(path)))
    finding = line.attach_to(Finding("unexplained", "error", "", NAME, 4))
    assert (finding.line, finding.source) == (1, "d = 4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>", "is not a notebook"),
        ('{"cells": []}', "has no code"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "is written in R"),
    ],
)
def test_a_bad_notebook_is_refused_before_any_run(project, text, message):
    project.write(NAME, text)
    with pytest.raises(UserError, match=message):
        project.spec(SPEC)


def test_init_takes_a_notebook_unless_there_is_a_script(project):
    save(project, TRAINING)
    assert guess_project(project.root).script == NAME
    project.write("main.py", TRAINING)
    assert guess_project(project.root).script == "main.py"


def test_a_set_in_a_cell_is_found_by_sorting_it(project):
    save(project, "names = set('abcdéfghij')", "\nprint('f1', int(''.join(str(ord(name)) for name in names)[:14]))")
    (finding,) = project.check(None, SPEC).findings("hash-order")
    assert (finding["line"], finding["fix"]["confirmed_by"]) == (project.line_of("join", NAME), 2)
    assert "in sorted(names)" in finding["fix"]["lines"][0]
