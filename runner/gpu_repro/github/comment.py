"""Post the report, or update the comment that holds the last one."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.github.client import Client, WriteInterrupted
from gpu_repro.github.event import Head, Job, RunOrder, pushed_commit, read_job
from gpu_repro.github.suggestions import PullApi, suggest_patches
from gpu_repro.model.report import Report
from gpu_repro.report.pull_request import PullRequest
from gpu_repro.report.render.markdown import render_markdown

MAX_BYTES = 65_000  # of Markdown. GitHub takes 65,536 characters, and the marker needs a few.
RELAYED_NOTE = "\n<sub>The pull request's own code wrote this report, and a second workflow posted it.</sub>\n"
RUNNING = (
    "### ⏳ No verdict yet{commit}\n\n"
    "The check is running. If its job has ended, it timed out or lost its runner: see the job's log.\n"
)
RUN_MARKER = re.compile(r"[^\n]*\n<!-- run (\d{1,20})\.(\d{1,9}) -->")


def marker(name: str) -> str:
    """Return the hidden first line by which the comment for the spec of this name is found again."""
    return f"<!-- gpu-repro {hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]} -->"


def source_url(report: Report, env: Mapping[str, str]) -> str | None:
    """Return the address under which the checked commit's files can be linked, if it is known."""
    server = env.get("GITHUB_SERVER_URL") or "https://github.com"
    repository = env.get("GITHUB_REPOSITORY")
    return f"{server.rstrip('/')}/{repository}/blob/{report.commit}" if repository and report.commit else None


def post_comment(report: Report, env: Mapping[str, str]) -> str:
    """Put the report on the job's pull request, and return a sentence that says what was done."""
    if report.shard:
        raise UserError(
            f"This is shard {report.shard.index} of {report.shard.count}, and a comment speaks for the whole check.",
            "Merge the shards first: gpu-repro report DIR... --out MERGED",
        )
    job = read_job(env)
    if job is None:
        return "This job is not about a pull request, so there is nothing to comment on."
    client = _client(job, env)
    number = _find_pull(client, job.repository, job.head) if job.head else job.number
    if number is None:
        return "No open pull request is at the commit that was checked, so there is nothing to comment on."
    login, pull, remark = client.login(), PullRequest(pushed_commit(env)), ""
    if pull.pushed and not job.head:  # code from a fork's report is not offered under our name
        try:
            api = PullApi(_client(job, env), job.repository, number, login)  # its retries are not the comment's
            pull = replace(pull, suggested=suggest_patches(report, api, pull.pushed))
        except UserError as error:
            remark = f" The fix is shown as a diff, because it could not be suggested: {error.cause}"
    text = render_markdown(report, source_url(report, env), MAX_BYTES, pull) + (RELAYED_NOTE if job.head else "")
    return _write(client, job, number, login, _marked(text, report.name, job)) + remark


def withdraw_verdict(name: str, env: Mapping[str, str]) -> str:
    """Make the comment say that a check is running, if there is a comment. Returns a sentence on what was done.

    A step that times out, or a runner that dies, cannot replace the last verdict afterwards.
    """
    job = read_job(env)
    if job is None or job.number is None:
        return "This job is not about a pull request, so it has no comment."
    client, pushed = _client(job, env), pushed_commit(env)
    text = RUNNING.format(commit=f" for `{pushed[:12]}`" if pushed else "")
    return _write(client, job, job.number, client.login(), _marked(text, name, job), may_post=False)


def _client(job: Job, env: Mapping[str, str]) -> Client:
    if not (token := env.get("GITHUB_TOKEN", "").strip()):
        raise UserError("GITHUB_TOKEN is not set.", "Add `env: {GITHUB_TOKEN: ${{ github.token }}}` to the step.")
    return Client(job.api_url, token)


def _marked(text: str, name: str, job: Job) -> str:
    """Put a comment's text below the hidden lines that name its spec and its workflow run."""
    header = marker(name)
    if job.order:
        run, attempt = job.order
        header += f"\n<!-- run {run}.{attempt} -->"
    return f"{header}\n\n{text}"


def _write(client: Client, job: Job, number: int, login: str, body: str, may_post: bool = True) -> str:
    while True:  # the client limits the retries
        with contextlib.suppress(WriteInterrupted):
            return _post_or_update(client, job, number, login, body, may_post)


def _find_pull(client: Client, repository: str, head: Head) -> int | None:
    """Return the number of the open pull request at `head`, or None.

    This asks the API, because a number from the artifact could be anyone's pull request.
    """
    branch = f"{head.repository.partition('/')[0]}:{head.branch}"
    for pull in client.pages(f"/repos/{repository}/pulls", state="open", head=branch):
        theirs = pull["head"]
        if Head((theirs.get("repo") or {}).get("full_name", ""), theirs["ref"], theirs["sha"]) == head:
            return int(pull["number"])
    return None


def _post_or_update(client: Client, job: Job, number: int, login: str, body: str, may_post: bool) -> str:
    """Update our comment, or post one if there is none. A comment from a newer workflow run is left alone."""
    issues = f"/repos/{job.repository}/issues"
    first_line = body.partition("\n")[0]
    ours = [
        comment
        for comment in client.pages(f"{issues}/{number}/comments")
        if (comment.get("user") or {}).get("login") == login and (comment.get("body") or "").startswith(first_line)
    ]
    if not ours and not may_post:
        return "There is no comment yet."
    if not ours:
        posted = client.write("POST", f"{issues}/{number}/comments", {"body": body})
        return f"Posted {posted.get('html_url')}"
    if job.order and job.order < max(_run_order_in(comment["body"]) for comment in ours):
        return f"A newer run wrote {ours[0].get('html_url')}, so it stays as it is."
    for comment in ours:  # two jobs that post at the same moment make two, and neither may go stale
        client.write("PATCH", f"{issues}/comments/{comment['id']}", {"body": body})
    return f"Updated {ours[0].get('html_url')}"


def _run_order_in(body: str) -> RunOrder:
    """Return the workflow run that wrote a comment. One that does not say counts as the oldest."""
    match = RUN_MARKER.match(body)
    return (int(match[1]), int(match[2])) if match else (0, 0)
