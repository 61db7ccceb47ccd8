"""Op-level work for follow-up runs. Ordinary runs never enter a dispatch mode."""

from ..context import Context
from ..steps.observer import Observer


def install(context: Context, observer: Observer) -> None:
    changes = context.settings.changes
    if changes.permit_refused or changes.twin or changes.values or changes.memory:
        from .dispatch_mode import start_tracing

        start_tracing(context, observer)
