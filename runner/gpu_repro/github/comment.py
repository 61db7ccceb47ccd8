"""Post the report, or update the comment that holds the last one."""

import contextlib
import hashlib
import re
from collections.abc import Mapping

from gpu_repro.errors import UserError
from gpu_repro.github.client import Client, LookAgain
from gpu_repro.github.event import Head, Job, Order, read_job
from gpu_repro.model.report import Report
from gpu_repro.report.render.markdown import render_markdown

MAX_BYTES = 65_000  # of Markdown. GitHub takes 65,536 characters, and the marker needs a few.
RELAYED = "\n<sub>The pull request's own code wrote this report, and a second workflow posted it.</sub>\n"
RUN_MARKER = re.compile(r"[^\n]*\n<!-- run (\d{1,20})\.(\d{1,9}) -->")


def marker(name: str) -> str:
    return f"<!-- gpu-repro {hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]} -->"


def source_url(report: Report, env: Mapping[str, str]) -> str | None:
    server, repository = env.get("GITHUB_SERVER_URL") or "https://github.com", env.get("GITHUB_REPOSITORY")
    return f"{server.rstrip('/')}/{repository}/blob/{report.commit}" if repository and report.commit else None


def post_comment(report: Report, env: Mapping[str, str]) -> str:
    """Returns a sentence that says what was done."""
    if report.shard:
        raise UserError(
            f"This is shard {report.shard.index} of {report.shard.count}, and a comment speaks for the whole check.",
            "Merge the shards first: gpu-repro report DIR... --out MERGED",
        )
    job = read_job(env)
    if job is None:
        return "This job is not about a pull request, so there is nothing to comment on."
    token = env.get("GITHUB_TOKEN", "").strip()
    if not token:
        raise UserError("GITHUB_TOKEN is not set.", "Add `env: {GITHUB_TOKEN: ${{ github.token }}}` to the step.")
    client = Client(job.api_url, token)
    number = _find_pull(client, job.repository, job.head) if job.head else job.number
    if number is None:
        return "No open pull request is at the commit that was checked, so there is nothing to comment on."
    lines = [marker(report.name), *(["<!-- run {}.{} -->".format(*job.order)] if job.order else []), ""]
    lines.append(render_markdown(report, source_url(report, env), MAX_BYTES) + (RELAYED if job.head else ""))
    login = client.login()
    while True:  # the client limits the retries
        with contextlib.suppress(LookAgain):
            return _write(client, job, number, login, "\n".join(lines))


def _find_pull(client: Client, repository: str, head: Head) -> int | None:
    """Through the API, because a number from the artifact could be anyone's pull request."""
    branch = f"{head.repository.partition('/')[0]}:{head.branch}"
    for pull in client.pages(f"/repos/{repository}/pulls", state="open", head=branch):
        theirs = pull["head"]
        if Head((theirs.get("repo") or {}).get("full_name", ""), theirs["ref"], theirs["sha"]) == head:
            return int(pull["number"])
    return None


def _write(client: Client, job: Job, number: int, login: str, body: str) -> str:
    issues, first_line = f"/repos/{job.repository}/issues", body.partition("\n")[0]
    ours = [
        comment
        for comment in client.pages(f"{issues}/{number}/comments")
        if (comment.get("user") or {}).get("login") == login and (comment.get("body") or "").startswith(first_line)
    ]
    if not ours:
        return f"Posted {client.write('POST', f'{issues}/{number}/comments', {'body': body}).get('html_url')}"
    if job.order and job.order < max(_order_of(comment["body"]) for comment in ours):
        return f"A newer run wrote {ours[0].get('html_url')}, so it stays as it is."
    for comment in ours:  # two jobs that post at the same moment make two, and neither may go stale
        client.write("PATCH", f"{issues}/comments/{comment['id']}", {"body": body})
    return f"Updated {ours[0].get('html_url')}"


def _order_of(body: str) -> Order:
    match = RUN_MARKER.match(body)
    return (int(match[1]), int(match[2])) if match else (0, 0)
