"""`check --shard`, `plan --shards` and `report`, through the command line."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_repro.model.report import Shard
from gpu_repro.plan import shards
from gpu_repro.report.json_file import read_report
from gpu_repro.report.merge_shards import merge
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.spec.load import Overrides
from helpers import ROOT, Project

SPEC = """
script: train.py
args: '{kind}'
matrix: {kind: [constant, hashed]}
metrics: {score: {pattern: 'score (.+)'}}
require: as-written
"""
SCRIPT = "import sys\nprint('score', hash(1 if sys.argv[1] == 'constant' else 'a word') % 10**9)"


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """The second shard ran in another copy of the project, as on another runner."""
    project = Project(tmp_path_factory.mktemp("shards") / "project")
    project.write("train.py", SCRIPT)
    project.write("gpu-repro.yml", SPEC)
    other = Project(shutil.copytree(project.root, project.root.parent / "other"))
    assert project.cli("check", "--shard", "1/2", "--out", "one").exit_code == 0
    assert other.cli("check", "--shard=2/2", "--out", project.root / "two").exit_code == 1
    return project


@pytest.fixture(scope="module")
def one(checked):
    return read_report(checked.root / "one")


def test_merged_shards_give_the_verdicts_and_findings_of_the_whole(checked):
    def essence(report):
        cases = [(c.number, c.name, c.verdict, c.summary, c.findings, c.steps_compared) for c in report.cases]
        return report.verdict, report.summary, report.command, report.problems, report.shard, cases

    assert checked.cli("check", "--out", "whole").exit_code == 1
    done = checked.cli("report", "two", "one", "--out", "merged")
    merged, whole = (read_report(checked.root / name) for name in ("merged", "whole"))
    assert done.exit_code == 1 and "hash-order" in done.stdout
    assert essence(merged) == essence(whole) and [case.verdict for case in merged.cases] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("folders", "words"),
    [(["one"], "Shard 2/2 is missing"), (["one", "two", "one"], "there twice"), (["one", "lost"], "Cannot read lost")],
)
def test_a_missing_or_repeated_shard_is_an_error(checked, folders, words):
    done = checked.cli("report", *folders)
    assert done.exit_code == 2 and done.stdout.startswith("ERROR") and words in done.stdout


def twin(one, **changes):
    """A second shard that passes."""
    made = replace(one, shard=replace(one.shard, index=2), cases=(replace(one.cases[0], number=2),))
    return replace(made, **changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"commit": "b" * 40}, "its commit"),
        ({"name": "other"}, "its name"),
        ({"tool_version": "0.0.1"}, "its version"),
        ({"shard": None}, "without --shard"),
        ({"shard": Shard(2, 2, 2, "another plan")}, "its spec"),
        ({"shard": Shard(2, 3)}, "number of shards"),
        ({"shard": Shard(2, 2)}, "not its own"),
        ({"cases": ()}, "1 could not be checked"),
        ({"verdict": "error"}, "do not add up"),
    ],
)
def test_a_foreign_or_unfinished_shard_is_never_a_pass(one, changes, words):
    assert merge([("a", one), ("b", twin(one))]).verdict == "pass"
    merged = merge([("a", one), ("b", twin(one, **changes))])
    assert merged.verdict == "error" and words in render_markdown(merged)


def test_shards_on_different_gpus_say_so(one):
    elsewhere = replace(one.cases[0], number=2, environment={"device": "NVIDIA L4", "torch": "2.9.1"})
    here = replace(one, cases=(replace(elsewhere, number=1, environment={"device": "NVIDIA H100"}),))
    text = render_markdown(merge([("a", here), ("b", twin(one, cases=(elsewhere,)))]))
    assert "Bits were compared only within each case" in text and "NVIDIA L4, torch 2.9.1 (case 2)" in text


def test_a_shard_does_not_speak_for_the_whole(checked, one):
    assert one.summary.startswith("Shard 1 of 2 only.") and not (checked.root / "one/recipe.json").exists()
    assert "Merge the shards first" in checked.cli("comment", "one").stderr
    assert "holds a shard" in checked.cli("report", "one", "two", "--out", "one").stderr


def test_the_plan_changes_with_the_spec_the_options_and_uncommitted_edits(project):
    def plan(text=SPEC, against=None, **options):
        return shards.planned(Shard(1, 2), project.spec(text), Overrides(**options), against).plan

    project.write("train.py", "")
    for line in ("init -q", "add train.py", "-c user.name=a -c user.email=a@example.invalid commit -qm Add"):
        subprocess.run(["git", *line.split()], cwd=project.root, check=True)
    plans = [plan(), plan(), plan(SPEC + "\nsteps: 5"), plan(steps=5), plan(against="HEAD")]
    project.write("train.py", "edited")
    assert len({*plans, plan()}) == 5


@given(st.integers(1, 60), st.integers(0, 200))
def test_every_case_falls_to_one_shard_and_the_shares_are_even(count, more):
    shares = [shards.case_numbers(Shard(index, count, count + more)) for index in range(1, count + 1)]
    assert sorted(number for share in shares for number in share) == list(range(1, count + more + 1))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_plan_prints_the_matrix_of_the_example_and_no_empty_shard(checked):
    printed = checked.cli("plan", "--shards", "8").stdout.strip()
    assert json.loads(printed) == {"shard": ["1/2", "2/2"]}
    assert f"matrix: {printed}" in (ROOT / "examples/workflows/sharded.yml").read_text()
    assert "too few for 3 shards" in checked.cli("check", "--shard", "3/3", "--out", "three").stderr
    assert "Shard 3: The spec has 2 cases" in checked.cli("report", "three").stdout
    assert "such as 2/4" in checked.cli("check", "--shard", "0/2").stderr
