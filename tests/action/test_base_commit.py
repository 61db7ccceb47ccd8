"""The Action's way to the base commit of a pull request, against a private repository on a real server."""

import base64
import json
import os
import subprocess
import sys

import pytest

from gpu_repro.github import base_commit
from gpu_repro.github.inputs import Inputs
from gpu_repro.util.git import git
from rig import NOBODY, commit_all, merge_commit


@pytest.fixture(scope="module")
def pull(gitea):
    pull = gitea.open_pull("private")
    gitea.call("PATCH", "/repos/bot/private", private=True)
    return pull


def event_variables(folder, event):
    (folder / "event.json").write_text(json.dumps(event))
    return {"GITHUB_EVENT_PATH": str(folder / "event.json")}


@pytest.fixture
def fetch(gitea, pull, tmp_path):
    """In a clone as actions/checkout leaves it with `persist-credentials: false`."""
    login = base64.b64encode(f"x-access-token:{gitea.token}".encode()).decode()
    header = f"http.extraheader=Authorization: Basic {login}"
    url, clone = pull["base"]["repo"]["clone_url"], tmp_path / "clone"
    subprocess.run(["git", "-c", header, "clone", "-q", "--depth=1", "--branch=change", url, clone], check=True)

    def run(**variables):
        env = {"GITHUB_SERVER_URL": gitea.url, "GITHUB_TOKEN": gitea.token, **variables}
        env = os.environ | event_variables(tmp_path, {"pull_request": pull}) | env
        program = "import sys; from gpu_repro.cli.action import main; sys.exit(main())"
        done = subprocess.run([sys.executable, "-c", program, "fetch"], cwd=clone, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        left = b"".join([done.stdout, done.stderr, *(p.read_bytes() for p in clone.rglob("*") if p.is_file())])
        assert gitea.token.encode() not in left and login.encode() not in left
        return git(clone, "show", f"{pull['base']['sha']}:README.md") is not None, done.stdout.decode()

    return run


def test_the_base_is_fetched_and_no_file_or_hook_gets_the_token(fetch, tmp_path):
    hook = tmp_path / "clone/.git/hooks/reference-transaction"
    hook.write_text("#!/bin/sh\nenv >seen\n")
    hook.chmod(0o755)
    assert fetch(GPU_REPRO_AGAINST="false") == (False, "")
    assert fetch() == (True, "")
    assert git(tmp_path / "clone", "status", "--porcelain") == ""


def test_a_header_that_the_checkout_left_is_replaced(fetch, gitea, tmp_path):
    git(tmp_path / "clone", "config", f"http.{gitea.url}/.extraheader", "Authorization: Basic c3RhbGU=")
    assert fetch() == (True, "")


@pytest.mark.parametrize("variables", [{"GITHUB_TOKEN": "expired"}, {"GITHUB_SERVER_URL": "http://127.0.0.1:1"}])
def test_a_failed_fetch_is_a_warning_and_the_token_goes_to_its_own_server_only(fetch, variables):
    fetched, log = fetch(**variables)
    assert not fetched and log.startswith("::warning") and "fetch-depth: 0" in log


@pytest.mark.parametrize(
    ("sha", "inputs", "expected"),
    [("b" * 40, {}, True), ("b" * 40, {"GPU_REPRO_AGAINST": "False"}, False), ("--upload-pack=x", {}, False)],
)
def test_the_check_is_given_the_events_base(tmp_path, sha, inputs, expected):
    words = Inputs(event_variables(tmp_path, {"pull_request": {"base": {"sha": sha}}}) | inputs).arguments()
    assert [word for word in words if "against" in word] == [f"--against={sha}"] * expected
    assert Inputs(event_variables(tmp_path, {"ref": "refs/heads/main"})).base() is None


@pytest.fixture
def history(project):
    """The base branch moved on after the pull request's branch began. HEAD is GitHub's merge commit."""
    project.write("gpu-repro.yml", "command: 'true'\npaths: gpu-repro.yml")
    began = commit_all(project.root)
    project.write("ours.txt", "")
    head = commit_all(project.root)
    git(project.root, "checkout", "-q", began)
    project.write("theirs.txt", "")
    tip = commit_all(project.root)
    return {"began": began, "head": head, "tip": tip, "merge": merge_commit(project.root, tip, head)}


def shallow_clone(project, tmp_path, commit, event):
    """Return a clone of depth 1, and the job's variables."""
    clone = tmp_path / "clone"
    git(project.root, "branch", "checkout", commit)
    git(tmp_path, "clone", "-q", "--depth=1", "--branch=checkout", project.root.as_uri(), str(clone))
    return clone, os.environ | event_variables(tmp_path, event) | {"GITHUB_WORKSPACE": str(clone)}


@pytest.mark.parametrize(
    ("checkout", "stated", "base", "may_skip"),
    [("merge", "began", "tip", True), ("head", "tip", "began", True), ("tip", "began", "began", False)],
)
def test_the_base_is_what_the_checkout_was_built_on(
    project, history, tmp_path, monkeypatch, checkout, stated, base, may_skip
):
    event = {"pull_request": {"base": {"sha": history[stated]}, "head": {"sha": history["head"]}}}
    clone, env = shallow_clone(project, tmp_path, history[checkout], event)
    monkeypatch.chdir(clone)
    base_commit.fetch(Inputs(env).base().commit, clone, env)
    words = Inputs(env).arguments()
    assert f"--against={history[base]}" in words and git(clone, "cat-file", "-t", history[base]) == "commit"
    assert [word for word in words if "changed" in word] == [f"--changed-since={history[base]}"] * may_skip


def test_a_merge_queue_is_compared_with_its_base_and_skips_nothing(project, history, tmp_path, monkeypatch):
    monkeypatch.chdir(project.root)
    words = Inputs(event_variables(tmp_path, {"merge_group": {"base_sha": history["tip"]}})).arguments()
    assert words[3:] == [f"--against={history['tip']}"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a checkout to another user")
def test_git_works_in_a_checkout_that_another_user_owns(project, history, tmp_path):
    event = {"pull_request": {"base": {"sha": history["began"]}, "head": {"sha": history["head"]}}}
    clone, env = shallow_clone(project, tmp_path, history["merge"], event)
    subprocess.run(["chown", "-R", str(NOBODY), clone], check=True)
    env |= {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1", "GPU_REPRO_OUT": str(tmp_path / "out")}
    env |= {"GPU_REPRO_BACKEND": "local", "GPU_REPRO_AGAINST": "false"}
    assert subprocess.run(["git", "status"], cwd=clone, env=env, capture_output=True).returncode != 0
    program = "import sys; from gpu_repro.cli.action import main; sys.exit(main())"
    for step in ("fetch", "check"):
        subprocess.run([sys.executable, "-c", program, step], cwd=clone, env=env, check=True)
    assert json.loads((tmp_path / "out/report.json").read_text())["specs"][0]["skipped"]
