"""In a run of the base commit, note the ways by which the change could reach it all the same."""

import os
import sys
from typing import Any

from .context import Context
from .sites import INSTALLED, PROBE, file_of

INSTALLED_COPY, CHECKOUT_READ, PROJECT_READ = "installed-copy", "checkout-read", "project-read"  # kinds of note
OURS = os.path.dirname(os.path.dirname(PROBE)) + os.sep
CODE = (".py", ".pyc")


def install(context: Context) -> None:
    if context.settings.changed is None:
        return
    context.before_exit.append(lambda: _note_installed_copies(context))
    if context.settings.changes.flags:  # the runs as written are timed, and an audit hook slows all of Python
        _watch_reads(context)


def _note_installed_copies(context: Context) -> None:
    files = map(file_of, list(sys.modules.values()))
    loaded = {file.rpartition(INSTALLED)[2] for file in files if INSTALLED in file}
    for name in context.settings.changed or ():
        parts = name.split("/")
        if name.endswith(".py") and any("/".join(parts[start:]) in loaded for start in range(len(parts))):
            context.record.note(INSTALLED_COPY, None, name)


def _watch_reads(context: Context) -> None:
    """Unlike a wrapper around `open`, the hook also sees the interpreter open the script."""
    copy, checkout, *mounts = (os.path.join(os.path.realpath(root), "") for root in context.settings.roots)
    changed = {checkout + name for name in context.settings.changed or ()}
    seen: set[str] = set()

    @context.record.safely
    def opened(name: str, truncated: bool) -> None:
        try:
            path = os.path.realpath(name)
        except (OSError, ValueError):  # the script's own call will fail too
            return
        own = next((root for root in (copy, *mounts) if path.startswith(root)), None)
        if path in seen or not (own or path in changed) or path.startswith(OURS):
            return
        seen.add(path)
        if truncated:  # what it reads there later is its own
            return
        if own is None:
            context.record.note(CHECKOUT_READ, None, path.removeprefix(checkout))
        elif not path.endswith(CODE):  # by folder, so that a data set leaves only a few notes
            context.record.note(PROJECT_READ, None, os.path.dirname(path), path.removeprefix(own))

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | bytes | os.PathLike):
            opened(os.fsdecode(args[0]), bool(args[2] & os.O_TRUNC))

    sys.addaudithook(audit)
