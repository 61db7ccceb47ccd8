"""One check of several specs, with scripts that need no torch."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import reports
from gpu_repro.model.report import PatchReport, SpecReport
from gpu_repro.report.combine_specs import combined
from gpu_repro.report.output_folder import write_report, write_spec_reports
from rig import commit_all, wait_for

STEADY, VARYING = "print('score', 7)", "import os\nprint('score', os.getpid())"
SPEC = "script: score.py\ndevice: cpu\nbudget: 0\nmetrics: {score: {pattern: 'score (.+)'}}\n"


def add_spec(project, name, script=STEADY, more=""):
    project.write(f"{name}/score.py", script)
    project.write(f"{name}/gpu-repro.yml", f"name: {name}\n{SPEC}{more}")


def verdicts(report):
    return {spec["name"]: "skipped" if spec["skipped"] else spec["report"]["verdict"] for spec in report["specs"]}


def test_one_verdict_for_specs_that_pass_fail_cannot_be_read_and_are_untouched(project, tmp_path):
    add_spec(project, "audio", more="paths: audio\nsecrets: [AUDIO_KEY]")
    add_spec(project, "broken", more="stepz: 1")
    add_spec(project, "text", VARYING, "paths: [text, lib]")
    add_spec(project, "vision", f"{STEADY}\nimport os\nprint(os.environ.get('AUDIO_KEY'))")
    project.write("lib/shared.py", "")
    commit_all(project.root)
    project.write("lib/shared.py", "changed = True")
    done = project.cli("check", "*/gpu-repro.yml", "vision", "--changed-since", "HEAD", env={"AUDIO_KEY": "k3y-k3y"})
    assert done.exit_code == 1
    assert verdicts(done.report) == {"audio": "skipped", "broken": "error", "text": "fail", "vision": "pass"}
    assert "Of 4 specs, 1 failed, 1 could not be checked, 1 passed, 1 skipped." in done.stdout
    assert "nothing in its `paths` changed: `audio`" in done.stdout and "stepz" in done.stdout
    assert {log.read_text() for log in done.out.glob("specs/vision/runs/*/*/log.txt")} == {"score 7\nNone\n"}
    assert "specs" not in json.loads((done.out / "specs/vision/report.json").read_text())
    totals = ElementTree.parse(done.out / "junit.xml").getroot().attrib
    assert [totals[key] for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert project.cli("report", done.out, "--out", tmp_path / "again").stdout == done.stdout
    assert (tmp_path / "again/specs/text/report.html").exists()

    alone = project.cli("check", "audio", "--changed-since", "HEAD")
    assert alone.exit_code == 0 and "Nothing was run: 1 spec skipped." in alone.stdout
    assert alone.report["name"] == "audio" and not (done.out / "specs").exists()


@pytest.mark.slow
def test_a_spec_is_checked_if_the_changed_files_are_unknown(project):
    add_spec(project, "text", "raise SystemExit(3)", "paths: text")
    done = project.cli("check", "text", "--changed-since", "main")
    assert done.exit_code == 2 and "text is checked whatever has changed" in done.stderr and done.case["runs"]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["a", "*/none.yml"], "No spec matches */none.yml"), (["a", "b", "--", "true"], "only one spec")],
)
def test_words_that_name_no_specs_to_check_are_refused(project, words, message):
    done = project.cli("check", *words)
    assert done.exit_code == 2 and message in done.stderr


def test_an_interrupt_ends_the_whole_check_and_is_no_pass(project, tmp_path):
    add_spec(project, "a", f"import pathlib, time\npathlib.Path({str(tmp_path / 'began')!r}).touch()\ntime.sleep(60)")
    add_spec(project, "b")
    with subprocess.Popen([sys.executable, "-m", "gpu_repro", "check", "a", "b"], cwd=project.root) as check:
        wait_for((tmp_path / "began").exists)
        assert json.loads((project.root / ".gpu-repro/report.json").read_text())["verdict"] == "error"
        os.kill(check.pid, signal.SIGTERM)
    assert check.returncode == 2 and not (project.root / ".gpu-repro/specs/b").exists()
    assert "ended before this spec had a verdict" in (project.root / ".gpu-repro/report.md").read_text()


@pytest.mark.slow
def test_shards_share_out_the_specs_and_merge_only_if_all_are_there(project):
    add_spec(project, "a", more="matrix: {size: [1, 2]}")
    add_spec(project, "b", VARYING)
    add_spec(project, "c")
    add_spec(project, "d", more="paths: d")
    commit_all(project.root)
    assert json.loads(project.cli("plan", "*/", "--shards", "2").stdout) == {"shard": ["1/2", "2/2"]}
    for index, exit_code in ((1, 1), (2, 0)):
        words = ["*/gpu-repro.yml", "--changed-since=HEAD", f"--shard={index}/2", f"--out=.shard-{index}"]
        assert project.cli("check", *words).exit_code == exit_code
    merged = project.cli("report", ".shard-1", ".shard-2", "--out", ".gpu-repro")
    assert merged.exit_code == 1 and verdicts(merged.report) == {"a": "pass", "b": "fail", "c": "pass", "d": "skipped"}
    assert len(merged.report["specs"][0]["report"]["cases"]) == 2
    partial = project.cli("report", ".shard-2", "--out", ".gpu-repro")
    assert partial.exit_code == 2 and "Shard 1/2 is missing" in partial.stdout
    assert verdicts(partial.report) == {"a": "error", "b": "error", "c": "pass", "d": "skipped"}


def test_fix_applies_the_patch_of_each_spec_once(project):
    specs = []
    for name, file in (("a", "shared.py"), ("b", "shared.py"), ("c", "stale.py"), ("d", "own.py")):
        project.write(file, "x = 3\n" if name == "c" else "x = 1\n")
        patch = PatchReport(f"--- a/{file}\n+++ b/{file}\n@@ -1,1 +1,1 @@\n-x = 1\n+x = 2\n", 2)
        specs.append(SpecReport(name, name, f"specs/{name}", False, reports.report(cases=(reports.case(patch=patch),))))
    report, out = combined("*", "", specs), project.root / ".gpu-repro"
    write_spec_reports(report, out, out)
    write_report(report, out)
    done = project.cli("fix")
    assert (done.exit_code, done.stdout) == (0, "Changed shared.py\nChanged own.py\n")
    assert done.stderr.count("Not patched") == 1 and "stale.py" in done.stderr
    assert project.cli("fix").exit_code == 2
