"""Real servers for the tests: the private Docker engine, and Gitea."""

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

IMAGE = "test/gpu-repro"  # tests/rig/build-image makes it
NOBODY = 65534


def unavailable(reason):
    """.ci/run installs everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("GPU_REPRO_NO_SKIPS") else pytest.skip)(reason)


def need(*programs):
    if missing := [program for program in programs if shutil.which(program) is None]:
        unavailable(f"needs {' and '.join(missing)} on PATH; .ci/run shows how to install")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def commit_all(folder):
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Test", "--allow-empty"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def merge_commit(folder, base, head):
    """Check out what GitHub makes of a pull request: its head merged into the tip of its base branch."""
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["checkout", "-q", "-B", "merged", base], ["merge", "-q", "--no-ff", "-m", "Merge", head]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@dataclass(frozen=True)
class Engine:
    folder: Path
    env: dict

    def run(self, *argv, **options):
        return subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True, timeout=300, **options)

    def docker(self, *words, **options):
        done = self.run("docker", *words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def label_for(self, out):
        return f"gpu-repro.owner={socket.gethostname()}:{out}"

    def containers_of(self, out):
        return self.docker("ps", "--all", "--quiet", "--filter", f"label={self.label_for(out)}").split()


@dataclass(frozen=True)
class Gitea:
    url: str
    token: str

    def call(self, method, path, **body):
        headers = {"Authorization": f"Bearer {self.token}"}
        response = requests.request(method, f"{self.url}/api/v1{path}", json=body or None, headers=headers, timeout=60)
        assert response.ok, response.text
        return response.json()

    def open_pull(self, name):
        repository = self.call("POST", "/user/repos", name=name, auto_init=True, default_branch="main")["full_name"]
        content = base64.b64encode(b"A change.\n").decode()
        self.call("POST", f"/repos/{repository}/contents/a.txt", content=content, branch="main", new_branch="change")
        return self.call("POST", f"/repos/{repository}/pulls", head="change", base="main", title="Change the model")

    def comments(self, pull):
        return self.call("GET", f"/repos/{pull['base']['repo']['full_name']}/issues/{pull['number']}/comments")


GITEA_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = MEMORY
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


@contextlib.contextmanager
def running_gitea():
    with tempfile.TemporaryDirectory() as folder:
        port, settings = free_port(), Path(folder, "app.ini")
        settings.write_text(GITEA_SETTINGS.format(folder=folder, port=port))
        options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": folder, "USER": "gitea"}}
        if os.geteuid() == 0:  # Gitea refuses to run as root
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in (folder, settings):
                os.chown(path, NOBODY, NOBODY)
        program = ["gitea", "--config", str(settings)]

        def administer(line):
            return subprocess.check_output([*program, *line.split()], text=True, **options).split()[-1:]

        administer("migrate")
        administer("admin user create --username bot --random-password --email bot@example.invalid")
        administer("admin user must-change-password --unset bot")
        (token,) = administer("admin user generate-access-token --username bot --scopes all --raw")
        with subprocess.Popen([*program, "web"], stdout=subprocess.DEVNULL, **options) as server:
            try:
                wait_for(lambda: _answers(f"http://127.0.0.1:{port}/api/healthz"))
                yield Gitea(f"http://127.0.0.1:{port}", token)
            finally:
                server.kill()


def _answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False
