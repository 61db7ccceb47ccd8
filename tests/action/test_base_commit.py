"""The Action's way to the base commit of a pull request, against a private repository on a real server."""

import base64
import json
import os
import subprocess
import sys

import pytest

from gpu_repro.github.inputs import Inputs
from gpu_repro.util.git import git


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
