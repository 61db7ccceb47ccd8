"""The pull request: finding it, and keeping one comment on it."""
