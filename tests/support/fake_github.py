"""A loopback server with the documented behaviour of GitHub that Gitea lacks: pages, limits and the Actions token."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "ghs_0123456789abcdefghijklmnopqrstuvwxyz"
BOT = "github-actions[bot]"
PREFIX = "/api/v3"  # as on GitHub Enterprise Server
FORBIDDEN = (403, {"message": "Resource not accessible by integration"})


@dataclass(frozen=True)
class Fault:
    status: int | None  # None: hang up
    headers: dict = field(default_factory=dict)
    message: str = "Server Error"
    carried_out: bool = False


class FakeGitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.pulls, self.calls = [], [], []
        self.faults = defaultdict(list)  # by method
        self.read_only = False
        self.env = {
            "GITHUB_API_URL": self.url + PREFIX,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": "team/model",
            "GITHUB_REF": "refs/pull/7/merge",
            "GITHUB_EVENT_PATH": "",
            "GITHUB_TOKEN": TOKEN,
            "GITHUB_RUN_ID": "100",
            "GITHUB_RUN_ATTEMPT": "1",
        }

    def add(self, body, login=BOT, issue=7):
        number = len(self.comments) + 1
        comment = {"id": number, "body": body, "user": {"login": login}, "issue": issue}
        self.comments.append(comment | {"html_url": f"{self.url}/c/{number}"})
        return self.comments[-1]

    def answer(self, method, path, query, body):
        if method != "GET" and self.read_only:
            return FORBIDDEN
        if len(body.get("body", "")) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        match method, path.removeprefix(PREFIX).removeprefix("/repos/team/model").split("/")[1:]:
            case "GET", ["user"]:
                return FORBIDDEN
            case "GET", ["pulls"]:
                return 200, [pull for pull in self.pulls if pull["head"]["label"] == query["head"]]
            case "GET", ["issues", number, "comments"]:
                listed = [comment for comment in self.comments if comment["issue"] == int(number)]
                size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
                link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
                return 200, listed[(page - 1) * size :][:size], {"Link": link} if page * size < len(listed) else {}
            case "POST", ["issues", number, "comments"]:
                return 201, self.add(body["body"], issue=int(number))
            case "PATCH", ["issues", "comments", number]:
                self.comments[int(number) - 1]["body"] = body["body"]
                return 200, self.comments[int(number) - 1]
        return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, faults = urlsplit(self.path), self.server.faults[self.command]
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.calls.append(self.command)
        fault = faults.pop(0) if faults else None
        if not url.path.startswith(PREFIX):
            reply = 404, {"message": "Not Found"}
        elif self.headers.get("Authorization") != f"Bearer {TOKEN}":
            reply = 401, {"message": "Bad credentials"}
        elif fault is None or fault.carried_out:
            reply = self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), body)
        if fault is None:
            self.reply(*reply)
        elif fault.status is not None:
            self.reply(fault.status, {"message": fault.message}, fault.headers)

    do_GET = do_HEAD = do_POST = do_PATCH = serve

    def reply(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *arguments):
        pass
