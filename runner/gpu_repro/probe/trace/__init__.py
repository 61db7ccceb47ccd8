"""Op-level instruments for follow-up runs. Ordinary runs never enter a dispatch mode."""

from ..context import Context
from ..steps.threads import Observers


def install(context: Context, observers: Observers) -> None:
    """Start tracing ops, if this run's settings need it."""
    intervention, instruments = context.settings.intervention, context.settings.instruments
    if intervention.permit_refused or instruments.replay_ops or instruments.hash_ops or intervention.fills:
        from .dispatch_mode import start_tracing

        start_tracing(context, observers)
