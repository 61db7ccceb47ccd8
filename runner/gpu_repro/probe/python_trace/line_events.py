"""Pass the events of `sys.settrace` to the context's listeners. Python has room for only one such function."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..context import Context
from ..protocol.events import TracerFailed
from ..user_code import OUR_CODE

# They are part of the statement that holds them.
EXPRESSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>"}


def start(context: Context) -> None:
    """Call `on_user_code` for each event in the user's code, and `on_library_call` when that calls other code."""
    sites = context.sites

    def tell(listeners: list[Callable[..., None]], *details: object) -> None:
        for listener in tuple(listeners):
            try:
                listener(*details)
            except RecursionError:  # the script is about to get one too
                return
            except Exception as error:
                listeners[:] = (other for other in listeners if other != listener)
                context.record.event(TracerFailed("a line of Python", repr(error), site=sites.here()))

    def in_user_code(frame: FrameType, event: str, arg: object) -> Any:
        tell(context.on_user_code, frame, event, arg)
        return in_user_code

    def on_call(frame: FrameType, event: str, arg: object) -> Any:
        code, caller = frame.f_code, frame.f_back
        if sites[code.co_filename] is not None:
            return None if code.co_name in EXPRESSIONS else in_user_code(frame, event, arg)
        is_from_user = caller is not None and sites[caller.f_code.co_filename] is not None
        if is_from_user and not code.co_filename.startswith(OUR_CODE):
            tell(context.on_library_call, frame)
        return None

    sys.settrace(on_call)
    threading.settrace(on_call)
    context.before_exit.insert(0, lambda: sys.settrace(None))
