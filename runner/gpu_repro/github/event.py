"""Which pull request this job is about, from the standard GITHUB_* variables."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import UserError


@dataclass(frozen=True)
class PullRequest:
    api_url: str
    server_url: str
    repository: str
    number: int


def pull_request(env: Mapping[str, str]) -> PullRequest | None:
    """None if the job was not started by a pull request."""
    repository = env.get("GITHUB_REPOSITORY", "")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UserError("GITHUB_REPOSITORY is not set to owner/name.", "Run this in a GitHub Actions job, or set it.")
    number = _number(env)
    if number is None:
        return None
    api_url = env.get("GITHUB_API_URL") or "https://api.github.com"
    server_url = env.get("GITHUB_SERVER_URL") or "https://github.com"
    return PullRequest(api_url.rstrip("/"), server_url.rstrip("/"), repository, number)


def _number(env: Mapping[str, str]) -> int | None:
    if path := env.get("GITHUB_EVENT_PATH"):
        try:
            event = json.loads(Path(path).read_bytes())
            if number := (event.get("pull_request") or {}).get("number") or event.get("number"):
                return int(number)
        except (OSError, ValueError, AttributeError, TypeError) as error:
            raise UserError(f"Cannot read the event at {path}: {error}.", "Check GITHUB_EVENT_PATH.") from None
    match = re.fullmatch(r"refs/pull/(\d+)/\w+", env.get("GITHUB_REF", ""))
    return int(match[1]) if match else None
