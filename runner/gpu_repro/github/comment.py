"""Post the report, or update the comment that holds the last one."""

from collections.abc import Mapping
from urllib.parse import quote

from gpu_repro.errors import UserError
from gpu_repro.github.client import Client
from gpu_repro.github.event import pull_request
from gpu_repro.report.markdown import render_markdown
from gpu_repro.report.model import Report


def marker(name: str) -> str:
    return f"<!-- gpu-repro: {quote(name, safe='', errors='replace').replace('-', '%2D')} -->"


def post_comment(report: Report, env: Mapping[str, str]) -> str:
    """Returns a sentence that says what was done."""
    pull = pull_request(env)
    if pull is None:
        return "This job is not about a pull request, so there is nothing to comment on."
    token = env.get("GITHUB_TOKEN", "").strip()
    if not token:
        raise UserError("GITHUB_TOKEN is not set.", "Add `env: {GITHUB_TOKEN: ${{ github.token }}}` to the step.")
    client = Client(pull.api_url, token)
    source_url = f"{pull.server_url}/{pull.repository}/blob/{report.commit}" if report.commit else None
    body = {"body": f"{marker(report.name)}\n{render_markdown(report, source_url)}"}
    issues, login = f"/repos/{pull.repository}/issues", client.login()
    for comment in client.pages(f"{issues}/{pull.number}/comments"):
        if (comment.get("user") or {}).get("login") == login and comment["body"].startswith(marker(report.name)):
            return f"Updated {client.write('PATCH', f'{issues}/comments/' + str(comment['id']), body).get('html_url')}"
    return f"Posted {client.write('POST', f'{issues}/{pull.number}/comments', body).get('html_url')}"
