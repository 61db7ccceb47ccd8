"""What a pull request adds to a report that is shown on it."""

from collections.abc import Collection
from dataclasses import dataclass

from gpu_repro.report.blocks import Block, Diff, Paragraph


@dataclass(frozen=True)
class PullRequest:
    pushed: str | None = None  # its head commit. The check runs on a merge commit, which the author never sees
    suggested: Collection[str] = ()  # the diffs that it has as suggested changes

    def without_suggested(self, block: Block) -> Block:
        """Replace a diff that is also a suggested change with a sentence that says so."""
        if not (isinstance(block, Diff) and block.text in self.suggested):
            return block
        where = "It is also a suggested change on this pull request, which you can commit from there."
        return Paragraph([block.title, where, *block.notes], priority=block.priority)


NO_PULL_REQUEST = PullRequest()
