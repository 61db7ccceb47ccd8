"""The few REST calls that a comment needs, with the waits that GitHub asks for."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

import requests
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from gpu_repro.errors import UserError

API_VERSION = "2022-11-28"
TIMEOUT_SECONDS = 30
ACTIONS_BOT = "github-actions[bot]"
RETRY_POLICY = Retry(total=5, backoff_factor=1, status_forcelist=range(500, 600), allowed_methods=None)
MAX_WAIT_SECONDS = 300  # in all. A GPU runner is too expensive to wait out an hour's limit.
SECONDARY_LIMIT_SECONDS = 60  # GitHub asks for at least this where it names no time, and for more each time
MAX_PAGES = 100

ADVICE = {
    401: "Check GITHUB_TOKEN.",
    403: "Give the job `permissions: pull-requests: write`. Pull requests from forks get a read-only token, "
    "and need the workflow_run workflow in docs/guides/ci.md.",
    404: "Check GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the repository.",
}


class WriteInterrupted(Exception):
    """A write failed and the wait before a retry is over. The caller must read again before it writes again.

    The write may have worked after all, or a newer run may have written since.
    """


class Client:
    """A client for GitHub's REST API, whose requests share one budget of retries and of waiting time.

    The `Retry` is applied here and not mounted on the session. Mounted, it would start afresh for each request, sleep
    for as long as it is told to, and leave writes and GitHub's 403 rate limit to a second loop.
    """

    def __init__(self, api_url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise UserError("GITHUB_TOKEN holds characters that no token has.", "Set it again.")
        self._api_url = api_url
        self._token = token
        self._session = requests.Session()
        self._session.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION})
        self._retry = RETRY_POLICY
        self._waited = 0.0

    def login(self) -> str:
        """Return the account that the token belongs to. The Actions token is known by being refused this question."""
        response = self._send("GET", f"{self._api_url}/user")
        return ACTIONS_BOT if response.status_code == 403 else str(self._parse(response, dict).get("login"))

    def read(self, path: str) -> Any:
        """Return the object at a path."""
        return self._parse(self._send("GET", self._api_url + path), dict)

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        """Yield the items of a list, from all its pages."""
        url = f"{self._api_url}{path}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(MAX_PAGES):
            response = self._send("GET", url)
            yield from self._parse(response, list)
            if "next" not in response.links:
                return
            # Behind a proxy the link may name another host, and the token is for this one only.
            following = urlsplit(response.links["next"]["url"])
            url = urlsplit(url)._replace(path=following.path, query=following.query).geturl()
        raise UserError(f"{path} has more than {MAX_PAGES} pages.", "Check GITHUB_API_URL.")

    def write(self, method: str, path: str, body: object) -> Any:
        """Send a POST or a PATCH, and return the answer. Raises WriteInterrupted if it is worth another try."""
        return self._parse(self._send(method, self._api_url + path, body), dict)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the token to a request. This is passed as `auth`, because ~/.netrc would replace a plain header."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send(self, method: str, url: str, body: object = None) -> requests.Response:
        """Send a request, and wait out a rate limit or an outage. Only a GET is then sent again."""
        while True:
            try:
                response = self._session.request(method, url, json=body, auth=self._authorize, timeout=TIMEOUT_SECONDS)
            except requests.RequestException as error:
                failure = UserError(f"Cannot reach {self._api_url}: {type(error).__name__}.", "Check GITHUB_API_URL.")
                if isinstance(error, ValueError | requests.exceptions.SSLError):  # a bad URL or certificate stays bad
                    raise failure from None
                self._wait_to_retry(None, failure)
            else:
                if (seconds := _rate_limit_wait(response, len(self._retry.history))) is not None:
                    cause = f"The API's rate limit was reached, and it asks for a wait of {seconds:.0f} s."
                    self._wait_to_retry(seconds, UserError(cause, "Run the job again later."))
                elif self._retry.is_retry(method, response.status_code):
                    self._wait_to_retry(_retry_after(response), _status_error(response))
                else:
                    return response
            if method != "GET":
                raise WriteInterrupted

    def _wait_to_retry(self, seconds: float | None, failure: UserError) -> None:
        """Sleep for `seconds`, or else back off exponentially. Raise `failure` if the budget does not allow it."""
        try:
            self._retry = self._retry.increment()
        except MaxRetryError:
            raise failure from None
        # urllib3's first backoff is 0, but a write that timed out needs a moment to show.
        seconds = seconds or max(self._retry.get_backoff_time(), 1)
        self._waited += seconds
        if self._waited > MAX_WAIT_SECONDS:
            raise failure from None
        time.sleep(seconds)

    def _parse(self, response: requests.Response, kind: type) -> Any:
        """Return a response's JSON, which must be a `kind`. Any other answer raises a UserError."""
        if not response.ok:
            raise _status_error(response)
        try:
            data = response.json()
        except ValueError:
            data = None
        if not isinstance(data, kind):
            raise UserError(f"{response.url} did not answer as GitHub's API does.", "Check GITHUB_API_URL.")
        return data


def _status_error(response: requests.Response) -> UserError:
    cause = f"{response.request.method} {response.url} gave {response.status_code}."
    return UserError(cause, ADVICE.get(response.status_code, "Try again later."))


def _retry_after(response: requests.Response) -> float | None:
    """Return the seconds that a response's Retry-After header asks for, or None without a valid one."""
    try:
        return RETRY_POLICY.get_retry_after(response.raw)
    except InvalidHeader:
        return None


def _rate_limit_wait(response: requests.Response, retries: int) -> float | None:
    """Return the seconds to wait if a response is a rate limit, and None otherwise.

    GitHub answers 403 both for a rate limit and for a missing permission. Only the headers or the text tell which.
    """
    if response.status_code not in (403, 429):
        return None
    if (seconds := _retry_after(response)) is not None:
        return seconds
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return SECONDARY_LIMIT_SECONDS * 2.0**retries
    return None
