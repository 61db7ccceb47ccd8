"""Follow the user's Python line by line, in follow-up runs with `Instruments.trace_python`."""

from ..context import Context


def install(context: Context) -> None:
    if context.settings.instruments.trace_python:
        from . import line_events, line_values

        line_values.install(context)
        line_events.start(context)
