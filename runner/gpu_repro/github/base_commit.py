"""Find the commit that a pull request's checkout is to be compared with, and fetch it into a shallow clone."""

import base64
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.github.event import commit_in_event
from gpu_repro.util.git import git

FETCH_SECONDS = 600
DEPTHS = (50, 1000)  # of history, to find where a branch began
ADVICE = "Give the job `contents: read`, or check out with `fetch-depth: 0`."


@dataclass(frozen=True)
class Base:
    commit: str
    shows_whole_change: bool  # the checkout differs from it in every file that the pull request changes


def find_base(folder: Path, env: Mapping[str, str]) -> Base | None:
    """Return the base of the checkout at `folder`, or None if no pull request or merge queue started this job.

    The event's own `base.sha` is the last resort. It can lag behind the branch that GitHub merged the pull request
    into, and other people's changes would then count as this one's.
    """
    if queued := commit_in_event(env, "merge_group", "base_sha"):
        return Base(queued, False)  # the pull requests ahead in the queue may be merged by this check too
    stated, head = (commit_in_event(env, "pull_request", side, "sha") for side in ("base", "head"))
    if stated is None:
        return None
    if head and git(folder, "rev-parse", "HEAD") == head:  # the checkout has a `ref`
        return Base(git(folder, "merge-base", stated, head) or stated, True)
    parents = _parents(folder)
    return Base(parents[0], True) if parents[1:] == [head] else Base(stated, False)


def _parents(folder: Path) -> list[str]:
    """Read HEAD's parents from the commit itself. In a shallow clone, HEAD^1 does not exist."""
    header = (git(folder, "cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
    return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]


def fetch(commit: str, folder: Path, env: Mapping[str, str]) -> None:
    """Fetch the base from origin into the repository at `folder`, unless it is there. Raises UserError."""
    is_shallow = git(folder, "rev-parse", "--is-shallow-repository") == "true"  # a full clone must not become so
    if not _has_commit(commit, folder):
        complaint = _git_fetch([*(["--depth=1"] if is_shallow else []), "origin", commit], folder, env)
        if not _has_commit(commit, folder):
            raise UserError(complaint or "git did not bring it.", ADVICE)
    head = commit_in_event(env, "pull_request", "head", "sha")
    if is_shallow and head and git(folder, "rev-parse", "HEAD") == head:
        for depth in DEPTHS:
            if git(folder, "merge-base", commit, head) is None:
                _git_fetch([f"--depth={depth}", "origin", commit, head], folder, env)


def _git_fetch(arguments: list[str], folder: Path, env: Mapping[str, str]) -> str:
    """Run `git fetch`, and return the first line of its errors."""
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-filter"]
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), "fetch", *options, *arguments],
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
    return done.stderr.strip().partition("\n")[0]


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
