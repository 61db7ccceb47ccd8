"""In a run of the base commit, record any use of files that belong to the change under test."""

import os
import sys
from typing import Any

from .context import Context
from .protocol.events import CheckoutRead, InstalledCopyImported, RecentFileRead
from .protocol.settings import BaseFiles
from .user_code import INSTALLED, PROBE, file_of

OUR_PACKAGE = os.path.dirname(os.path.dirname(PROBE)) + os.sep


def install(context: Context) -> None:
    """Start watching, if this is a run of the base commit."""
    base = context.settings.base
    if base is None:
        return
    context.before_exit.append(lambda: _record_installed_copies(context, base))
    if context.settings.intervention.flags:  # the runs as written are timed, and an audit hook slows all of Python
        _watch_reads(context, base)


def _record_installed_copies(context: Context, base: BaseFiles) -> None:
    """Record each changed file that was imported from an installed package, where it may be the new version."""
    files = map(file_of, list(sys.modules.values()))
    loaded = {file.rpartition(INSTALLED)[2] for file in files if INSTALLED in file}
    for name in base.changed:
        parts = name.split("/")
        if name.endswith(".py") and any("/".join(parts[start:]) in loaded for start in range(len(parts))):
            context.record.event(InstalledCopyImported(name))


def _watch_reads(context: Context, base: BaseFiles) -> None:
    """Record reads of changed files in the checkout, and of recent untracked files.

    It uses an audit hook, which unlike a wrapper around `open` also sees the interpreter open the script.
    """
    settings = context.settings
    checkout = os.path.join(os.path.realpath(settings.checkout or settings.project), "")
    copies = [os.path.join(os.path.realpath(root), "") for root in (settings.project, settings.mount) if root]
    changed = {checkout + name: name for name in base.changed}
    recent = {root + name: name for root in copies for name in base.recent}

    @context.record.safely
    def opened(name: str, flags: int) -> None:
        try:
            path = os.path.realpath(name)
        except (OSError, ValueError):  # the script's own call will fail too
            return
        if flags & os.O_TRUNC:  # what it reads there later is its own
            recent.pop(path, None)
        elif flags & os.O_WRONLY or path.startswith(OUR_PACKAGE):
            return
        elif found := recent.pop(path, None):
            context.record.event(RecentFileRead(found))
        elif found := changed.pop(path, None):
            context.record.event(CheckoutRead(found))

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | bytes | os.PathLike):
            opened(os.fsdecode(args[0]), args[2])

    sys.addaudithook(audit)
