"""Offer a confirmed patch as suggested changes, in a review of the pull request."""

import base64
import contextlib
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from gpu_repro.errors import UserError
from gpu_repro.github.client import Client, WriteInterrupted
from gpu_repro.github.line_edits import CannotSuggest, LineEdit, hunks_in, place, shown_lines
from gpu_repro.model.report import Report
from gpu_repro.report.patch_file import SharedPatch, written_patch
from gpu_repro.report.render.markdown_escape import fenced, prose
from gpu_repro.report.sections.patch import confirmation
from gpu_repro.util.text import sentence

MAX_EDITS = 10  # of one patch. More are easier to apply with `gpu-repro fix`
MAX_CHARACTERS = 60_000
REVIEW = "These changes fix what gpu-repro found. Its comment on this pull request has the findings."


class PullApi:
    """One pull request's diff, files and review comments."""

    def __init__(self, client: Client, repository: str, number: int, login: str) -> None:
        self._client, self._login = client, login
        self._repository = f"/repos/{repository}"
        self._pull = f"{self._repository}/pulls/{number}"

    def head(self) -> str:
        return str(self._client.read(self._pull)["head"]["sha"])

    @functools.cached_property
    def files(self) -> dict[str, Any]:
        """The changed files whose diff GitHub shows, by path. It shows none for a binary or a very large change."""
        return {file["filename"]: file for file in self._client.pages(f"{self._pull}/files") if file.get("patch")}

    def lines_of(self, path: str) -> list[str]:
        """Return a changed file as it is at the head commit."""
        blob = self._client.read(f"{self._repository}/git/blobs/{self.files[path]['sha']}")
        return base64.b64decode(blob["content"]).decode(errors="surrogateescape").split("\n")

    def our_review_comments(self) -> list[Any]:
        comments = self._client.pages(f"{self._pull}/comments")
        return [comment for comment in comments if (comment.get("user") or {}).get("login") == self._login]

    def review(self, commit: str, comments: Sequence[object]) -> None:
        body = {"commit_id": commit, "event": "COMMENT", "body": REVIEW, "comments": comments}
        self._client.write("POST", f"{self._pull}/reviews", body)


def suggest_patches(report: Report, api: PullApi, commit: str) -> set[str]:
    """Suggest each spec's confirmed patch on `commit`, and return the diffs that the pull request now offers.

    A patch is suggested whole or not at all, as no run has confirmed a part of it.
    """
    patches = [patch for part in report.parts if (patch := written_patch(part)) and patch.confirmed]
    try:
        if not patches or api.head() != commit:  # the API gives the diff of the newest commit only
            return set()
        wanted = {}
        for patch in patches:
            with contextlib.suppress(CannotSuggest):
                wanted[patch.diff] = _comments_for(patch, api)
        while wanted:  # the client limits the retries
            with contextlib.suppress(WriteInterrupted):
                return _post_new(wanted, api, commit)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError("The server did not answer as GitHub's API does.") from None
    return set()


def _post_new(wanted: dict[str, dict[str, object]], api: PullApi, commit: str) -> set[str]:
    """Post the comments that were never posted. A patch with an outdated one can no longer be applied from there."""
    earlier = {comment["body"].partition("\n")[0].strip(): comment for comment in api.our_review_comments()}
    outdated = {marker for marker, comment in earlier.items() if comment.get("line") is None}
    offered = {diff: comments for diff, comments in wanted.items() if not outdated & set(comments)}
    new = {marker: one for comments in offered.values() for marker, one in comments.items() if marker not in earlier}
    if new:
        api.review(commit, list(new.values()))
    return set(offered)


def _comments_for(patch: SharedPatch, api: PullApi) -> dict[str, object]:
    """Return a review comment for each hunk of a patch, by its marker."""
    hunks = list(hunks_in(patch.diff))
    if not 0 < len(hunks) <= MAX_EDITS or any(hunk.path not in api.files for hunk in hunks):
        raise CannotSuggest
    lines = {path: api.lines_of(path) for path in {hunk.path for hunk in hunks}}
    comments: dict[str, object] = {}
    for number, hunk in enumerate(hunks, 1):
        edit = place(hunk, lines[hunk.path], shown_lines(api.files[hunk.path]["patch"]))
        part = [f"This is part {number} of {len(hunks)}: apply them all."] if len(hunks) > 1 else []
        text = prose(" ".join([confirmation(patch), *part, *map(sentence, patch.caveats)]))
        start = {"start_line": edit.first, "start_side": "RIGHT"} if edit.first < edit.last else {}
        body = f"{_marker(edit)}\n\n{text}\n\n{_suggestion(edit)}"
        comments[_marker(edit)] = {"path": edit.path, "line": edit.last, "side": "RIGHT", **start, "body": body}
    return comments


def _marker(edit: LineEdit) -> str:
    """Return the hidden first line of an edit's comment. It has no line number, as a push may move the lines."""
    digest = hashlib.sha256(ascii((edit.path, edit.old, edit.new, edit.alike_before)).encode()).hexdigest()
    return f"<!-- gpu-repro suggestion {digest[:16]} -->"


def _suggestion(edit: LineEdit) -> str:
    """Fence the new lines. If escaping would change them, as it does a carriage return, they are not suggested."""
    text = "\n".join(edit.new)
    block = fenced(text, "suggestion")
    if not text or block.split("\n")[1:-1] != list(edit.new) or len(block) > MAX_CHARACTERS:
        raise CannotSuggest
    return block
