"""In a resumed run, find the line that begins to read the checkpoint."""

import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

from ..context import Context
from ..patching import Function
from ..protocol.events import CheckpointOpened
from ..protocol.resume import Resumption
from ..protocol.settings import LibraryFrame
from ..user_code import frames_outside_probe, is_library, library_frame


def install(context: Context, resume: Resumption) -> list[Callable[[], None]]:
    """Returns a list for callbacks, which are called whenever one of its files is opened before the first update."""
    root = os.path.dirname(context.settings.records)
    paths = {os.path.realpath(os.path.join(root, name)) for name in resume.files}
    names = {os.path.basename(name) for name in (*resume.files, *paths)}
    callbacks: list[Callable[[], None]] = []

    @context.record.safely
    def opened(file: object) -> None:
        path = os.fsdecode(file) if isinstance(file, str | bytes | os.PathLike) else ""
        if os.path.basename(path) in names and os.path.realpath(path) in paths:
            context.record.event(CheckpointOpened(site=context.sites.here(), frame=_loading_frame(context)))
            for callback in callbacks:
                callback()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and names and not args[2] & (os.O_WRONLY | os.O_RDWR):
            opened(args[0])

    def load_file(original: Function, *args: Any, **kwargs: Any) -> Any:
        opened(args[0] if args else kwargs.get("filename"))  # it opens the file from Rust
        return original(*args, **kwargs)

    sys.addaudithook(audit)
    context.patch("safetensors.torch", "load_file", load_file)
    context.before_update.append(lambda _: names.clear())
    context.on_saving.append(lambda _: names.clear() if context.record.steps else None)
    return callbacks


def _loading_frame(context: Context) -> LibraryFrame | None:
    """Return the innermost frame of the library that the script called, and not of those that open files for it."""
    frames = itertools.takewhile(lambda frame: not context.sites[frame.f_code.co_filename], frames_outside_probe())
    found = [library_frame(frame) for frame in frames if is_library(frame)]
    return next((one for one in found if one.package == found[-1].package != "torch"), None)
