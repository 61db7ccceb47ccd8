"""The few REST calls that a comment needs."""

from collections.abc import Iterator
from typing import Any

import requests

from gpu_repro.errors import UserError

API_VERSION = "2022-11-28"
TIMEOUT_SECONDS = 30
ACTIONS_BOT = "github-actions[bot]"

ADVICE = {
    401: "Check GITHUB_TOKEN.",
    403: "Give the job `permissions: pull-requests: write`. Pull requests from forks get a read-only token.",
    404: "Check GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the repository.",
}


class Client:
    def __init__(self, api_url: str, token: str) -> None:
        self._api_url = api_url
        self._session = requests.Session()
        self._session.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION})
        self._token = token

    def login(self) -> str:
        """The Actions token may not ask who it is."""
        response = self._send("GET", f"{self._api_url}/user")
        return ACTIONS_BOT if response.status_code == 403 else str(self._json(response)["login"])

    def pages(self, path: str) -> Iterator[Any]:
        url: str | None = f"{self._api_url}{path}?per_page=100"
        while url:
            response = self._send("GET", url)
            yield from self._json(response)
            url = response.links.get("next", {}).get("url")

    def write(self, method: str, path: str, body: object) -> Any:
        return self._json(self._send(method, self._api_url + path, body))

    def _send(self, method: str, url: str, body: object = None) -> requests.Response:
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            return self._session.request(method, url, json=body, headers=headers, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise UserError(f"Cannot reach {self._api_url}: {type(error).__name__}.", "Check GITHUB_API_URL.") from None

    def _json(self, response: requests.Response) -> Any:
        call = f"{response.request.method} {response.url}"
        if not response.ok:
            raise UserError(
                f"{call} gave {response.status_code}.", ADVICE.get(response.status_code, "Try again later.")
            )
        try:
            return response.json()
        except ValueError:
            raise UserError(f"{call} did not give JSON.", "Check GITHUB_API_URL.") from None
