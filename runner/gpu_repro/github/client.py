"""The few REST calls that a comment needs, with the waits that GitHub asks for."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

import requests

from gpu_repro.errors import UserError

API_VERSION = "2022-11-28"
TIMEOUT_SECONDS = 30
ACTIONS_BOT = "github-actions[bot]"
MAX_RETRIES = 5
MAX_WAIT_SECONDS = 300  # in all. A GPU runner is too dear to wait out an hour's limit.
MAX_PAGES = 100

ADVICE = {
    401: "Check GITHUB_TOKEN.",
    403: "Give the job `permissions: pull-requests: write`. Pull requests from forks get a read-only token, "
    "and need the workflow_run workflow in docs/action.md.",
    404: "Check GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the repository.",
}


class LookAgain(Exception):
    """A write failed, and the wait is over. It may have worked after all, or a newer run may have written since."""


class Client:
    def __init__(self, api_url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise UserError("GITHUB_TOKEN holds characters that no token has.", "Set it again.")
        self._api_url = api_url
        self._token = token
        self._session = requests.Session()
        self._session.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION})
        self._retries = 0
        self._waited = 0.0

    def login(self) -> str:
        """The Actions token may not ask who it is."""
        response = self._send("GET", f"{self._api_url}/user")
        return ACTIONS_BOT if response.status_code == 403 else str(self._json(response, dict).get("login"))

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        url = f"{self._api_url}{path}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(MAX_PAGES):
            response = self._send("GET", url)
            yield from self._json(response, list)
            if "next" not in response.links:
                return
            # Behind a proxy the link may name another host, and the token is for this one only.
            following = urlsplit(response.links["next"]["url"])
            url = urlsplit(url)._replace(path=following.path, query=following.query).geturl()
        raise UserError(f"{path} has more than {MAX_PAGES} pages.", "Check GITHUB_API_URL.")

    def write(self, method: str, path: str, body: object) -> Any:
        return self._json(self._send(method, self._api_url + path, body), dict)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, because ~/.netrc would replace a plain header."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send(self, method: str, url: str, body: object = None) -> requests.Response:
        while True:
            try:
                response = self._session.request(method, url, json=body, auth=self._authorize, timeout=TIMEOUT_SECONDS)
            except requests.RequestException as error:
                failure = UserError(f"Cannot reach {self._api_url}: {type(error).__name__}.", "Check GITHUB_API_URL.")
                if isinstance(error, ValueError | requests.exceptions.SSLError):  # waiting mends neither
                    raise failure from None
                self._wait(2**self._retries, failure)
            else:
                if (seconds := _rate_limit_wait(response, self._retries)) is not None:
                    cause = f"The API's rate limit was reached, and it asks for a wait of {seconds:.0f} s."
                    self._wait(seconds, UserError(cause, "Run the job again later."))
                elif response.status_code >= 500:
                    self._wait(_seconds(response, "retry-after") or 2**self._retries, _failure(response))
                else:
                    return response
            if method != "GET":
                raise LookAgain

    def _wait(self, seconds: float, giving_up: UserError) -> None:
        self._retries += 1
        self._waited += seconds
        if self._retries > MAX_RETRIES or self._waited > MAX_WAIT_SECONDS:
            raise giving_up from None
        time.sleep(seconds)

    def _json(self, response: requests.Response, kind: type) -> Any:
        if not response.ok:
            raise _failure(response)
        try:
            data = response.json()
        except ValueError:
            data = None
        if not isinstance(data, kind):
            raise UserError(f"{response.url} did not answer as GitHub's API does.", "Check GITHUB_API_URL.")
        return data


def _failure(response: requests.Response) -> UserError:
    cause = f"{response.request.method} {response.url} gave {response.status_code}."
    return UserError(cause, ADVICE.get(response.status_code, "Try again later."))


def _seconds(response: requests.Response, header: str) -> int | None:
    value = response.headers.get(header, "")
    return int(value) if value.isdecimal() else None


def _rate_limit_wait(response: requests.Response, retries: int) -> float | None:
    """None unless this is a rate limit. A 403 without any sign of one is a missing permission."""
    if response.status_code not in (403, 429):
        return None
    if (seconds := _seconds(response, "retry-after")) is not None:
        return seconds
    if _seconds(response, "x-ratelimit-remaining") == 0 and (reset := _seconds(response, "x-ratelimit-reset")):
        return max(reset - time.time(), 0) + 1
    return 60 << retries if response.status_code == 429 or "rate limit" in response.text.lower() else None
