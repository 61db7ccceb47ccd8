"""Follow docs/tutorial.md, and require the output that it shows."""

import re
import shutil

import pytest

from helpers import ROOT, Project

pytestmark = pytest.mark.slow

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def test_the_tutorials_script_fails_at_its_line_and_passes_after_the_fix(tmp_path):
    project = Project(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    assert (project.root / "gpu-repro.yml").read_text() in TUTORIAL
    ((faulty, fixed),) = re.findall(r"  - (.*)\n +\+ (.*)\n```", TUTORIAL)

    failed = project.cli("check")
    (finding,) = failed.findings()
    assert (failed.exit_code, finding["code"]) == (1, "unseeded-rng"), failed.stdout
    assert (finding["line"], finding["fix"]["confirmed_by"]) == (project.line_of(faulty), 2)
    assert f"--> train.py:{finding['line']}   {faulty.strip()}" in TUTORIAL
    assert f"FAIL  {failed.report['summary']}" in TUTORIAL

    assert project.cli("fix").exit_code == 0 and project.line_of(fixed) == finding["line"]
    passed = project.cli("check")
    assert (passed.exit_code, passed.agreement("as-written"), passed.findings()) == (0, "bitwise", []), passed.stdout
    assert f"PASS  {passed.report['summary']}" in TUTORIAL
