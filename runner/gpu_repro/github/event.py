"""Tell which pull request a job is about, from its event and the standard GITHUB_* variables."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_repro.errors import UserError

RunOrder = tuple[int, int]  # a workflow run's id and attempt: both only grow


@dataclass(frozen=True)
class Head:
    """The branch that an earlier workflow checked. GitHub fills this in, so a fork cannot forge it."""

    repository: str
    branch: str
    commit: str


@dataclass(frozen=True)
class Job:
    """Where a job's comment goes. The pull request is given by its `number`, or else by its `head`."""

    api_url: str
    repository: str
    order: RunOrder | None
    number: int | None = None
    head: Head | None = None  # under workflow_run, which does not name a fork's pull request


def read_job(env: Mapping[str, str]) -> Job | None:
    """Return the job that `env` describes, or None if no pull request started it."""
    repository = env.get("GITHUB_REPOSITORY", "")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UserError("GITHUB_REPOSITORY is not set to owner/name.", "Run this in a GitHub Actions job, or set it.")
    api_url = (env.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
    path = env.get("GITHUB_EVENT_PATH")
    try:
        event = json.loads(Path(path).read_bytes()) if path else {}
        if run := event.get("workflow_run"):
            if run["event"] != "pull_request" or not run["head_repository"]:  # the fork may be gone
                return None
            head = Head(run["head_repository"]["full_name"], run["head_branch"], run["head_sha"])
            return Job(api_url, repository, _run_order(run["id"], run.get("run_attempt")), head=head)
        number = _pull_number(event, env)
        order = _run_order(env.get("GITHUB_RUN_ID"), env.get("GITHUB_RUN_ATTEMPT"))
        return Job(api_url, repository, order, number) if number is not None else None
    except (OSError, ValueError, AttributeError, TypeError, KeyError) as error:
        raise UserError(f"Cannot read the event at {path}: {error}.", "Check GITHUB_EVENT_PATH.") from None


def commit_in_event(env: Mapping[str, str], *keys: str) -> str | None:
    """Return the commit hash that the job's event has under these keys, if it has one."""
    try:
        value = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        for key in keys:
            value = value[key]
        return str(value) if re.fullmatch("[0-9a-f]{40,64}", value) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def pushed_commit(env: Mapping[str, str]) -> str | None:
    """Return the pull request's head commit."""
    return commit_in_event(env, "pull_request", "head", "sha") or commit_in_event(env, "workflow_run", "head_sha")


def _pull_number(event: Any, env: Mapping[str, str]) -> int | None:
    """Return the pull request's number from the event, or else from GITHUB_REF."""
    if number := (event.get("pull_request") or {}).get("number") or event.get("number"):
        return int(number)
    ref = re.fullmatch(r"refs/pull/(\d+)/\w+", env.get("GITHUB_REF", ""))
    return int(ref[1]) if ref else None


def _run_order(run: Any, attempt: Any) -> RunOrder | None:
    """Return what orders a workflow run among others, or None if it has no id."""
    if not str(run).isdecimal():
        return None
    return int(run), int(attempt) if str(attempt).isdecimal() else 1
