"""The Action's steps, called as action.yml calls them, in the situations that act cannot bring about."""

import os
import subprocess
import sys

import pytest

import reports
from gpu_repro.cli.action import artifact_name
from gpu_repro.github.comment import post_comment
from gpu_repro.github.inputs import Inputs
from gpu_repro.model.report import Shard
from gpu_repro.report.output_folder import write_report
from rig import IMAGE


@pytest.fixture
def step(project, github, tmp_path):
    def run(name, **inputs):
        env = {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary"), "GITHUB_OUTPUT": str(tmp_path / "outputs")}
        inputs = {"out": tmp_path / "out", "backend": "local", **inputs}
        env |= github.env | {f"GPU_REPRO_{key.upper()}": str(value) for key, value in inputs.items()}
        program = "import sys; from gpu_repro.cli.action import main; sys.exit(main())"
        done = subprocess.run(
            [sys.executable, "-c", program, name],
            cwd=project.root,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    (tmp_path / "out").mkdir()
    return run


@pytest.mark.parametrize(("verdict", "exit_code"), [("pass", 0), ("fail", 1)])
def test_a_comment_that_cannot_be_posted_loses_nothing(step, github, tmp_path, verdict, exit_code):
    github.read_only = True
    write_report(reports.report(verdict), tmp_path / "out")
    done = step("publish")
    assert done.returncode == exit_code and "::warning title=gpu-repro::The comment was not posted" in done.stdout
    assert verdict.upper() in (tmp_path / "summary").read_text()
    outputs = f"verdict={verdict}\ncost=1.20\nreport={tmp_path}/out/report.json\nartifact=gpu-repro-training\n"
    assert (tmp_path / "outputs").read_text() == outputs


def test_switches(step, github, tmp_path):
    write_report(reports.report("fail"), tmp_path / "out")
    assert step("publish", comment="False", upload="false", fail="false").returncode == 0
    assert not github.calls and "artifact=\n" in (tmp_path / "outputs").read_text()
    done = step("publish", fail="no")
    assert done.returncode == 1 and "`fail` must be true or false" in done.stdout


@pytest.mark.parametrize(
    ("spec", "inputs", "words"),
    [
        ("command: 'true'", None, "ended without a report"),
        ("command: [", {}, "not valid YAML"),
        ("command: 'true'", {"backend": "contaner"}, "Did you mean 'container'?"),
        ("command: 'true'", {"shard": "3/2"}, "such as 2/4"),
        ("command: 'true'", {"merge": "nothing-downloaded"}, "No shard left a report"),
    ],
)
def test_a_check_that_broke_down_replaces_a_stale_pass(step, project, github, spec, inputs, words):
    project.write("gpu-repro.yml", f"name: classifier # one comment\n{spec}")
    post_comment(reports.report(name="classifier"), github.env)
    if inputs is not None:
        step("check", **inputs)
    assert step("publish").returncode == 2
    (comment,) = github.comments
    assert words in comment["body"] and "PASS" not in comment["body"]


def test_publishing_removes_the_containers_of_a_killed_check(step, engine, tmp_path, monkeypatch):
    for out in ("out", "another"):
        engine.docker("create", "--label", engine.label_for(tmp_path / out), IMAGE)
    monkeypatch.setenv("DOCKER_HOST", engine.env["DOCKER_HOST"])
    step("publish", backend="container")
    assert not engine.containers_of(tmp_path / "out") and engine.containers_of(tmp_path / "another")


def test_annotations_are_escaped_and_limited(step, tmp_path):
    odd = reports.finding("100%\n::error::forged ##[error]forged", file="a,b:c.py", severity="error", fix=None)
    many = [reports.finding(line=line) for line in range(1, 30)]
    case = reports.case(findings=(odd, *many, reports.finding(file="/usr/lib/x.py", severity="note")))
    write_report(reports.report(cases=(case, case)), tmp_path / "out")
    first, *rest = step("publish", comment="false").stdout.splitlines()
    place = "file=a%2Cb%3Ac.py,line=4,title=nondeterministic-op"
    assert first == f"::error {place}::100%25%0A: :error::forged ## [error]forged"
    assert [line.split(",")[:2] for line in rest] == [["::warning file=train.py", f"line={n}"] for n in range(1, 10)]


def test_one_bad_upload_does_not_hold_back_the_others(step, github, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "out" / name).mkdir()
        write_report(reports.report(name=name), tmp_path / "out" / name)
    (tmp_path / "out/a/report.json").write_text('{"verdict": "pass"}')
    done = step("relay")
    assert done.returncode == 2 and "is not a report" in done.stdout and len(github.comments) == 1


def write_shard(folder, index):
    folder.mkdir(exist_ok=True)
    write_report(reports.report(cases=(reports.case(number=index),), shard=Shard(index, 2, 2, "plan")), folder)


def test_a_shard_uploads_under_its_own_name_and_leaves_the_comment_alone(step, github, tmp_path):
    assert step("publish", shard="2/2").returncode == 2  # its check was killed
    assert "artifact=gpu-repro-training-shard-2-of-2\n" in (tmp_path / "outputs").read_text() and not github.calls


def test_a_forks_shards_are_merged_before_they_are_posted(step, github, tmp_path):
    for index, words in ((1, "Shard 2/2 is missing"), (2, "PASS: All 2 cases pass")):
        write_shard(tmp_path / "out" / str(index), index)
        assert step("relay").returncode == 0
        (comment,) = github.comments
        assert words in comment["body"]


def test_artifact_names_are_valid_and_distinct():
    names = [artifact_name(name) for name in ("a/b", "a:b", "a-b", "a\nb=c")]
    assert len(set(names)) == 4 and not set("".join(names)) & set('"\\/:<>|*?\n=')


def test_a_step_that_times_out_leaves_no_stale_pass(step, project, github):
    project.write("gpu-repro.yml", "command: 'true'")
    assert step("start").returncode == 0 and not github.comments
    post_comment(reports.report(), github.env)
    step("start")
    (comment,) = github.comments
    assert "No verdict yet" in comment["body"] and "PASS" not in comment["body"]
    post_comment(reports.report(), github.env | {"GITHUB_RUN_ID": "99"})
    assert "PASS" not in comment["body"]


def test_a_job_container_gets_the_local_back_end_unless_it_asks_for_another(step, project, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    project.write("gpu-repro.yml", "command: [")
    done = step("check", backend="", job_container="0123abcd")
    assert "::notice title=gpu-repro::This job is in a container" in done.stdout
    assert "--backend=local" in (tmp_path / "out/report.md").read_text()
    for variables in ({"GPU_REPRO_BACKEND": "container"}, {"DOCKER_HOST": f"unix://{tmp_path}/down.sock"}):
        assert Inputs({"GPU_REPRO_JOB_CONTAINER": "0123abcd", **variables}).backend == "container"
