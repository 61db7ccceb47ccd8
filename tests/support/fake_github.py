"""A loopback server with the documented behaviour of GitHub that Gitea lacks: pages, limits, the Actions token,
and reviews with suggested changes.
"""

import base64
import difflib
import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "ghs_0123456789abcdefghijklmnopqrstuvwxyz"
BOT = "github-actions[bot]"
PREFIX = "/api/v3"  # as on GitHub Enterprise Server
FORBIDDEN = (403, {"message": "Resource not accessible by integration"})
UNPROCESSABLE = (422, {"message": "Unprocessable Entity"})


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
        self.head, self.files, self.reviews, self.review_comments = None, {}, [], []  # of pull request 7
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

    def push(self, commit, files):
        """Give the pull request a head commit. `files` maps each changed path to its text at the base and now."""
        self.head, self.files = commit, files

    def changed_files(self):
        for path, (base, head) in self.files.items():
            diff = list(difflib.unified_diff(base.splitlines(True), head.splitlines(True)))[2:]
            yield {
                "filename": path,
                "sha": hashlib.sha1(head.encode()).hexdigest(),
                "patch": "".join(diff).rstrip("\n"),
            }

    def review(self, body):
        """A review is refused whole if a comment's lines are not within one hunk of the diff."""
        if body.get("event") != "COMMENT" or not body.get("body") or body.get("commit_id") != self.head:
            return UNPROCESSABLE
        patches = {file["filename"]: file["patch"] for file in self.changed_files()}
        for comment in body["comments"]:
            first, last = comment.get("start_line", comment["line"]), comment["line"]
            hunks = re.findall(r"(?m)^@@ \S+ \+(\d+),?(\d*)", patches.get(comment["path"], ""))
            is_shown = any(int(start) <= first <= last < int(start) + int(count or 1) for start, count in hunks)
            has_bad_start = "start_line" in comment and (first == last or comment.get("start_side") != "RIGHT")
            if not is_shown or has_bad_start or comment["side"] != "RIGHT":
                return UNPROCESSABLE
        self.reviews.append(body)
        self.review_comments += [comment | {"user": {"login": BOT}} for comment in body["comments"]]
        return 200, {"id": len(self.reviews)}

    def with_suggestions(self, path):
        """The head's file after "Commit suggestions"."""
        lines = self.files[path][1].splitlines(True)
        for comment in sorted(self.review_comments, key=lambda comment: -comment["line"]):
            if comment["path"] == path:
                new = re.search(r"(?ms)^(```+)suggestion\n(.*)^\1$", comment["body"])[2]
                lines[comment.get("start_line", comment["line"]) - 1 : comment["line"]] = [new]
        return "".join(lines)

    def page(self, listed, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
        return 200, listed[(page - 1) * size :][:size], {"Link": link} if page * size < len(listed) else {}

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
                return self.page([one for one in self.comments if one["issue"] == int(number)], path, query)
            case "GET", ["pulls", "7"]:
                return 200, {"number": 7, "head": {"sha": self.head}}
            case "GET", ["pulls", "7", "files"]:
                return self.page(list(self.changed_files()), path, query)
            case "GET", ["pulls", "7", "comments"]:
                return self.page(self.review_comments, path, query)
            case "POST", ["pulls", "7", "reviews"]:
                return self.review(body)
            case "GET", ["git", "blobs", sha]:
                name = next(file["filename"] for file in self.changed_files() if file["sha"] == sha)
                return 200, {"encoding": "base64", "content": base64.encodebytes(self.files[name][1].encode()).decode()}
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
