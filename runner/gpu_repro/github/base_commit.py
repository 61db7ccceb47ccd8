"""Find a pull request's base commit, and fetch it into a shallow clone."""

import base64
import json
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.util.git import git

FETCH_SECONDS = 600
ADVICE = "Give the job `contents: read`, or check out with `fetch-depth: 0`."


def base_commit(env: Mapping[str, str]) -> str | None:
    """Return the hash of the pull request's base commit, or None if no pull request started this job."""
    try:
        commit = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]["base"]["sha"]
        return commit if re.fullmatch("[0-9a-f]{40,64}", commit) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def fetch(commit: str, folder: Path, env: Mapping[str, str]) -> None:
    """Fetch `commit` from origin into the repository at `folder`, unless it is there. Raises UserError."""
    if _has_commit(commit, folder):
        return
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-filter"]
    if git(folder, "rev-parse", "--is-shallow-repository") == "true":  # a full clone must not become shallow
        options.append("--depth=1")
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), "fetch", *options, "origin", commit],
            env=_git_environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=FETCH_SECONDS,
            check=False,
        )
    except OSError as error:
        raise UserError(f"Cannot start git: {error.strerror}.", "Install git on the runner.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"git did not finish in {FETCH_SECONDS} s.", ADVICE) from None
    if not _has_commit(commit, folder):
        raise UserError(done.stderr.strip().partition("\n")[0] or "git did not bring it.", ADVICE)


def _has_commit(commit: str, folder: Path) -> bool:
    return git(folder, "cat-file", "-e", f"{commit}^{{commit}}") is not None


def _git_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for `git fetch`. The token goes here, so that no file or command line ever holds it."""
    # Neither a hook nor a clean-up that goes on in the background may inherit the token.
    settings = [("core.hooksPath", "/dev/null"), ("core.fsmonitor", ""), ("gc.auto", "0"), ("maintenance.auto", "0")]
    if token := env.get("GITHUB_TOKEN", "").strip():
        server = (env.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        header = f"http.{server}/.extraheader"
        # The empty value drops a header that the checkout left: GitHub refuses two.
        settings += [("credential.helper", ""), (header, ""), (header, f"Authorization: Basic {login}")]
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0  # ours go after the settings that the job already has
    variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return {**env, **variables}
