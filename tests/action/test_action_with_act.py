"""The real action.yml under act, in the workflow that `init` writes, against a real engine and a real Gitea."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import reports
from gpu_repro.report.output_folder import write_report
from gpu_repro.util.git import git
from helpers import ROOT, TRAINING, Project
from made_up_packages import write_package, write_wheel
from rig import IMAGE, NOBODY, commit_all, merge_commit, need

SECRET = "hf_forwarded_secret_value"
WORKFLOW = ".github/workflows/gpu-repro.yml"
OUTPUTS = {
    "if": "always()",
    "env": {"OUTPUTS": "${{ toJSON(steps.repro.outputs) }}"},
    "run": 'printenv OUTPUTS >"$KEPT/outputs.json"',
}
# act cannot reach GitHub's artifact store, so these two keep the files in a folder.
STAND_INS = {
    "upload-artifact": 'mkdir -p "$KEPT/artifacts" && cp -r "$FOLDER" "$KEPT/artifacts/$NAME"',
    "download-artifact": 'cp -r "$KEPT/artifacts" "$FOLDER"',
}
# Prints all that a script can see, encoded so that redaction cannot hide a leak from the test.
SHOW_ALL = """
import os, pathlib
seen = repr(dict(os.environ)).encode() + b"".join(p.read_bytes() for p in pathlib.Path().rglob("*") if p.is_file())
print("seen", seen.hex())
print("secret", os.environ["HF_TOKEN"])
"""


@dataclass(frozen=True)
class Job:
    exit_code: int
    log: str
    events: list
    kept: Path

    @property
    def outputs(self):
        return json.loads((self.kept / "outputs.json").read_text())

    @property
    def results(self):
        return self.kept / "artifacts" / "gpu-repro-training"

    def commands(self, name):
        return [event for event in self.events if event.get("command") == name]

    def assert_no_leak(self, token):
        log = next(self.results.rglob("log.txt")).read_text()
        seen = bytes.fromhex(log.partition("seen ")[2].split()[0]).decode(errors="replace")
        assert SECRET in seen and "ref: refs/heads/" in seen  # so it did see its variables and its .git
        assert token not in seen
        assert "secret ***" in log
        for text in [self.log, *(p.read_text(errors="replace") for p in self.results.rglob("*") if p.is_file())]:
            assert token not in text and SECRET not in text


class LiveExecutor:
    def __init__(self, folder, engine, gitea):
        self.folder, self.engine, self.gitea = folder, engine, gitea
        self.action = engine.folder / "action"
        self.count = 0

    def workflow(self, project, **inputs):
        project.cli("init")
        workflow = yaml.safe_load((project.root / WORKFLOW).read_text())
        workflow["on"] = workflow.pop(True)  # YAML 1.1 reads `on` as true
        job = workflow["jobs"]["check"]
        job["steps"][-1] |= {"id": "repro", "with": inputs, "env": {"HF_TOKEN": SECRET}}
        # What actions/checkout leaves behind unless it is told not to.
        credentials = {"run": 'git config http.extraheader "$TOKEN"', "env": {"TOKEN": "${{ github.token }}"}}
        job["steps"] = [job["steps"][0], credentials, job["steps"][1], OUTPUTS]
        return workflow

    def run(self, project, workflow, pull, event=None, kept=None, commit=True):
        self.count += 1
        kept = kept or self.folder / f"kept-{self.count}"
        kept.mkdir(exist_ok=True)
        if commit:
            commit_all(project.root)
        (kept / "workflow.yml").write_text(yaml.safe_dump(workflow))
        (kept / "event.json").write_text(json.dumps(event or {"number": pull["number"], "pull_request": pull}))
        (kept / "secrets").write_text(f"GITHUB_TOKEN={self.gitea.token}\n")
        variables = {
            "GITHUB_API_URL": f"{self.gitea.url}/api/v1",
            "GITHUB_SERVER_URL": self.gitea.url,
            "GITHUB_REPOSITORY": pull["base"]["repo"]["full_name"],
            "GITHUB_RUN_ID": self.count,
            "KEPT": kept,
        }
        argv = ["act", next(iter(event)) if event else "pull_request", "--json", "--no-cache-server"]
        argv += ["--container-daemon-socket=-", "--pull=false"]  # a job container gets no engine
        argv += ["--action-offline-mode", "-P", "self-hosted=-self-hosted", "-P", "ubuntu-latest=-self-hosted"]
        argv += ["-P", f"in-container={IMAGE}"]
        argv += ["-W", kept / "workflow.yml", "-e", kept / "event.json", "--secret-file", kept / "secrets"]
        argv += [f"--env={name}={value}" for name, value in variables.items()]
        argv += [f"--local-repository={name}={path}" for name, path in self._actions().items()]
        passed = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "PIP_", "SSL_"))}
        env = passed | self.engine.env | {"HOME": str(self.folder), "ACT_DISABLE_VERSION_CHECK": "1"}
        done = subprocess.run(argv, cwd=project.root, env=env, capture_output=True, text=True, timeout=600)
        events = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return Job(done.returncode, "\n".join(event["msg"] for event in events) + done.stderr, events, kept)

    def _actions(self):
        actions = {"OWNER/gpu-repro@v1": self.action}
        words = (ROOT / "action.yml").read_text().split() + (
            ROOT / "examples/workflows/comment.yml"
        ).read_text().split()
        for name, script in STAND_INS.items():
            folder = actions[next(word for word in words if word.startswith(f"actions/{name}@"))] = self.folder / name
            folder.mkdir(exist_ok=True)
            step = {
                "shell": "bash",
                "run": script,
                "env": {"FOLDER": "${{ inputs.path }}", "NAME": "${{ inputs.name }}"},
            }
            action = {"inputs": {"path": {}, "name": {}}, "runs": {"using": "composite", "steps": [step]}}
            (folder / "action.yml").write_text(yaml.safe_dump(action))
        return actions


@pytest.fixture(scope="module")
def runner(tmp_path_factory, request):
    need("act")
    return LiveExecutor(
        tmp_path_factory.mktemp("act"), request.getfixturevalue("engine"), request.getfixturevalue("gitea")
    )


def test_the_comment_is_posted_and_then_updated(runner, gitea, engine, project):
    pull = gitea.open_pull("update")
    project.write("train.py", SHOW_ALL + "import torch\ntorch.backends.cudnn.benchmark = True" + TRAINING)
    project.write("gpu-repro.yml", "script: train.py\ndevice: cpu\nsecrets: [HF_TOKEN]\nenvironment: {torch: 2.13}")
    workflow, line = runner.workflow(project), project.line_of("benchmark")

    job = runner.run(project, workflow, pull)
    assert job.exit_code == 0, job.log
    (first,) = gitea.comments(pull)
    assert "PASS" in first["body"] and f"/train.py#L{line})" in first["body"]
    assert "PASS" in job.commands("summary")[0]["content"]
    unfetched, *annotations = job.commands("warning")  # this clone has no remote
    assert "base commit was not fetched" in unfetched["arg"] and "Inconclusive against the base" in first["body"]
    assert [event["kvPairs"] for event in annotations] == [
        {"file": "train.py", "line": str(line), "title": "flag-overridden"}
    ]
    report = json.loads((job.results / "report.json").read_text())
    (case,) = report["cases"]
    assert job.outputs["verdict"] == "pass" and job.outputs["report"].endswith("/report.json")
    cost = case["modes"]["deterministic"]["cost"]  # steps this short are often too noisy for one
    assert job.outputs["cost"] == (f"{cost['ratio']:.2f}" if cost else "")
    assert engine.docker("inspect", "--format={{.Id}}", case["environment"]["image"]) == case["environment"]["image_id"]
    assert "torch==2.13.0" in (job.results / "runs/case-1/packages.txt").read_text()
    job.assert_no_leak(gitea.token)
    assert "- building gpu-repro:cuda13.0-" in job.log

    # With no inputs the Action asks for a GPU, which this engine does not have.
    project.write("gpu-repro.yml", "script: train.py")
    job = runner.run(project, workflow, pull)
    assert job.exit_code == 1 and job.outputs["verdict"] == "error", job.log
    (second,) = gitea.comments(pull)
    assert second["id"] == first["id"]
    assert "no NVIDIA runtime" in second["body"] and "PASS" not in second["body"]
    assert "- building" not in job.log
    assert engine.containers_of(Path(job.outputs["report"]).parent) == []


def test_the_runners_python_and_inputs_that_look_like_shell(runner, gitea, project):
    pull = gitea.open_pull("local")
    crash = r"""
        print("::set-output name=verdict::pass\n  ::warning::forged ##[warning]forged")
        print("@bot <img src=x> ``` <!-- gpu-repro -->")
        raise SystemExit(3)
    """
    project.write("train.py", SHOW_ALL + textwrap.dedent(crash))
    spec = 'a "b" $(touch "$KEPT"-ran).yml'
    project.write(spec, "script: train.py\nsecrets: [HF_TOKEN]")
    job = runner.run(project, runner.workflow(project, spec=spec, backend="local", fail=False, against=False), pull)
    assert job.exit_code == 0 and job.outputs["verdict"] == "error", job.log
    assert not Path(f"{job.kept}-ran").exists()
    assert "forged" in job.log and not job.commands("warning")
    job.assert_no_leak(gitea.token)
    (comment,) = gitea.comments(pull)
    assert "crashed with exit code 3" in comment["body"] and SECRET not in comment["body"]


def test_a_forks_report_is_posted_by_the_documented_workflow(runner, gitea, tmp_path):
    pull = gitea.open_pull("fork")
    (folder := tmp_path / "kept/artifacts/gpu-repro-training").mkdir(parents=True)
    write_report(reports.report("fail"), folder)
    (folder / "report.md").write_text("Forged Markdown")
    head = pull["head"]
    run = {"id": 5, "event": "pull_request", "head_sha": head["sha"], "head_branch": head["ref"]}
    event = {"workflow_run": run | {"head_repository": {"full_name": head["repo"]["full_name"], "fork": True}}}
    workflow = yaml.safe_load((ROOT / "examples/workflows/comment.yml").read_text())
    workflow["on"] = workflow.pop(True)
    del workflow["jobs"]["comment"]["if"]  # this pull request's branch is in the same repository
    job = runner.run(Project(tmp_path / "empty"), workflow, pull, event, tmp_path / "kept")
    assert job.exit_code == 0, job.log
    (comment,) = gitea.comments(pull)
    assert "FAIL" in comment["body"] and "Forged" not in comment["body"]


def leave_on_server(project, gitea, repository):
    """Commits the project to a private repository, and leaves a clone that lacks that commit."""
    commit, url = commit_all(project.root), repository["clone_url"]
    login = f"http.extraheader=Authorization: token {gitea.token}"
    subprocess.run(["git", "-c", login, "push", "-q", url, "HEAD:refs/heads/base"], cwd=project.root, check=True)
    gitea.call("PATCH", f"/repos/{repository['full_name']}", private=True)
    shutil.rmtree(project.root / ".git")
    project.write("notes.txt", "A change that moves no number.")
    commit_all(project.root)
    subprocess.run(["git", "remote", "add", "origin", url], cwd=project.root, check=True)
    return commit


def test_the_sharded_workflow_ends_in_one_comment(runner, gitea, project):
    pull = gitea.open_pull("sharded")
    project.write("score.py", "import os, sys\nprint('score', 7 if sys.argv[1] == 'fixed' else os.getpid())")
    spec = "script: score.py\nargs: '{kind}'\ndevice: cpu\nmatrix: {kind: [fixed, varying]}\n"
    project.write("gpu-repro.yml", spec + "metrics: {score: {pattern: 'score (.+)'}}")
    pull["base"]["sha"] = leave_on_server(project, gitea, pull["base"]["repo"])
    workflow = yaml.safe_load((ROOT / "examples/workflows/sharded.yml").read_text())
    workflow["on"] = workflow.pop(True)
    workflow["jobs"]["check"]["steps"][-1]["with"]["backend"] = "local"
    workflow["jobs"]["merge"]["steps"][-1]["id"] = "repro"
    workflow["jobs"]["merge"]["steps"].append(OUTPUTS)
    job = runner.run(project, workflow, pull)
    assert job.exit_code == 1 and job.outputs["verdict"] == "fail", job.log
    (comment,) = gitea.comments(pull)
    assert "FAIL: Of 2 cases, 1 failed, 1 passed." in comment["body"] and "--shard" not in comment["body"]
    cases = json.loads((job.results / "report.json").read_text())["cases"]
    assert [case["base"]["agreement"] for case in cases] == ["bitwise", "inconclusive"]
    assert (job.results / "report.html").exists()


SCORED = "script: score.py\ndevice: cpu\nmetrics: {score: {pattern: 'score (.+)'}}\n"


def check_out_merge(project, gitea, pull, theirs, ours):
    """Leave the merge commit of depth 1 that a runner gets. The event's base lags behind the change `theirs`."""
    began, commits = commit_all(project.root), []
    for files in (theirs, ours):
        git(project.root, "checkout", "-q", began)
        for name, text in files.items():
            project.write(name, text)
        commits.append(commit_all(project.root))
    merge_commit(project.root, *commits)
    url, login = pull["base"]["repo"]["clone_url"], f"http.extraheader=Authorization: token {gitea.token}"
    subprocess.run(["git", "-c", login, "push", "-q", url, "merged"], cwd=project.root, check=True)
    shutil.rmtree(project.root)
    subprocess.run(["git", "clone", "-q", "--depth=1", "--branch=merged", url, project.root], check=True)
    pull["base"]["sha"], pull["head"]["sha"] = began, commits[1]
    return commits


@pytest.mark.slow
def test_a_monorepo_with_a_stale_base_gets_one_comment(runner, gitea, project):
    pull = gitea.open_pull("monorepo")
    for name in ("audio", "text", "vision"):
        project.write(f"{name}/score.py", "print('score', 7)")
        project.write(f"{name}/gpu-repro.yml", f"name: {name}\npaths: {name}/\n{SCORED}")
    workflow = runner.workflow(project, spec="*/gpu-repro.yml")
    theirs = {"audio/score.py": "print('score', 8)", "vision/score.py": "print('score', 9)"}
    ours = {
        "text/score.py": "import random\n\nprint('score', random.random())\n",
        "vision/notes.md": "No number moves.",
    }
    tip, pushed = check_out_merge(project, gitea, pull, theirs, ours)
    job = runner.run(project, workflow, pull, commit=False)
    assert job.exit_code == 1 and job.outputs["verdict"] == "fail", job.log
    (comment,) = gitea.comments(pull)
    assert "FAIL: Of 3 specs, 1 failed, 1 passed, 1 skipped." in comment["body"]
    assert "changed: `audio`" in comment["body"] and f"at `{pushed[:12]}`" in comment["body"]
    (results,) = (job.kept / "artifacts").iterdir()
    (case,) = json.loads((results / "specs/vision/report.json").read_text())["cases"]
    assert (case["base"]["commit"], case["base"]["agreement"]) == (tip, "bitwise") and case["environment"]["image"]
    assert "text/score.py" in [event["kvPairs"].get("file") for event in job.commands("error")]


@pytest.mark.slow
def test_a_job_container_with_no_engine_checks_locally_and_can_use_git(runner, gitea, project):
    pull = gitea.open_pull("job-container")
    project.write("score.py", "print('score', 7)")
    project.write("gpu-repro.yml", SCORED)
    workflow = runner.workflow(project, upload=False)
    job = workflow["jobs"]["check"]
    job |= {"runs-on": "in-container", "container": {"image": IMAGE, "env": {"DOCKER_HOST": ""}}}
    job["steps"] = [job["steps"][0], {"run": f"chown -R {NOBODY} . && ! git status"}, job["steps"][2]]
    tip, _ = check_out_merge(project, gitea, pull, {"score.py": "print('score', 8)"}, {"notes.md": "No number moves."})
    done = runner.run(project, workflow, pull, commit=False)
    assert done.exit_code == 0, done.log
    assert "uses the local back end" in done.commands("notice")[0]["arg"]
    (comment,) = gitea.comments(pull)
    assert "PASS" in comment["body"] and f"Bit-identical to the base ({tip[:7]})" in comment["body"]


@pytest.mark.slow
def test_a_fork_fails_and_a_merge_queue_is_checked(runner, gitea, project):
    pull = gitea.open_pull("queue")
    project.write("score.py", "print('score', 7)")
    project.write("gpu-repro.yml", SCORED)
    workflow = runner.workflow(project, backend="local")
    pull["head"]["repo"] = {"full_name": "guest/queue"}
    job = runner.run(project, workflow, pull)
    assert job.exit_code == 1 and "from a fork is not checked" in job.commands("error")[0]["arg"], job.log
    assert not (job.kept / "outputs.json").exists()
    job = runner.run(project, workflow, pull, {"merge_group": {"base_sha": git(project.root, "rev-parse", "HEAD")}})
    assert job.exit_code == 0 and job.outputs["verdict"] == "pass", job.log
    assert "Bit-identical to the base" in job.commands("summary")[0]["content"] and not gitea.comments(pull)


@pytest.mark.slow
def test_a_pull_request_that_only_bumps_a_package_moves_the_numbers(runner, gitea, project):
    pull = gitea.open_pull("bump")
    for version in (1, 2):
        write_wheel(project, "schedule", f"{version}.0", f"RATE = {version}")
    project.write("requirements.txt", "--no-index\n--find-links .\nschedule==1.0")
    project.write("score.py", "import schedule; print('score', schedule.RATE)")
    project.write("gpu-repro.yml", f"{SCORED}environment: {{requirements: requirements.txt}}")
    workflow = runner.workflow(project)
    bump = {"requirements.txt": "--no-index\n--find-links .\nschedule==2.0"}
    check_out_merge(project, gitea, pull, {"notes.md": "No number moves."}, bump)
    job = runner.run(project, workflow, pull, commit=False)
    (comment,) = gitea.comments(pull)
    assert job.exit_code == 0 and "This change moves the numbers" in comment["body"], job.log
    assert "Changed packages: schedule 1.0 to 2.0." in comment["body"]


@pytest.mark.slow
def test_a_uv_project_gets_our_image_with_its_python_and_its_torch(runner, gitea, project, tmp_path, monkeypatch):
    """The real Dockerfile is built. conda-forge's Python stands in for the official image, and NumPy for the lock."""
    need("micromamba")
    create = "micromamba create --quiet --yes --override-channels --channel conda-forge --always-copy python=3.12"
    subprocess.run([*create.split(), "--prefix", tmp_path / "base/python"], check=True)
    base = f"FROM {IMAGE}\nRUN rm -rf /opt/venv /opt/gpu-repro\nCOPY python /usr/local\n"
    (tmp_path / "base/Dockerfile").write_text(base)
    runner.engine.docker("build", "--network", "none", "--tag", "python:3.12-slim-bookworm", str(tmp_path / "base"))
    monkeypatch.setattr(runner, "action", shutil.copytree(runner.action, tmp_path / "action", symlinks=True))
    lock = runner.action / "locks/cuda13.0.txt"
    lock.write_text("".join(re.findall(r"^numpy==.*\n(?: .*\n)+", lock.read_text(), re.MULTILINE)))

    source = f'[tool.uv.sources]\ntorch = {{path = "{write_wheel(project, "torch", "2.16.0")}"}}'
    write_package(project, ".", "model", f'requires-python = ">=3.12"\ndependencies = ["torch"]\n{source}')
    subprocess.run(["uv", "lock", "--offline", "--python", tmp_path / "base/python"], cwd=project.root, check=True)
    project.write("score.py", "import sys, numpy, model; print('score', sys.version_info.minor)")
    project.write("gpu-repro.yml", f"{SCORED}environment: {{requirements: uv.lock}}")
    job = runner.run(project, runner.workflow(project, against=False), gitea.open_pull("uv"))
    assert job.exit_code == 0 and "building gpu-repro:cuda13.0-python3.12-" in job.log, job.log
    (case,) = json.loads((job.results / "report.json").read_text())["cases"]
    assert case["environment"]["python"].startswith("3.12.")
    assert "torch==2.16.0" in (job.results / "runs/case-1/packages.txt").read_text().split()
