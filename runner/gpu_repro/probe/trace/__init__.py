"""Op-level instruments for follow-up runs. Ordinary runs never enter a dispatch mode."""

from ..context import Context
from ..steps.threads import Observers
from .script_streams import ScriptStreams


def install(context: Context, observers: Observers) -> None:
    """Watch for new CUDA streams, and start tracing ops if this run's settings need it."""
    streams = ScriptStreams(context)
    intervention, instruments = context.settings.intervention, context.settings.instruments
    watching = instruments.replay_ops or instruments.hash_ops or instruments.check_streams
    if watching or intervention.permit_refused or intervention.fills or intervention.waits_for_gpu:
        from .dispatch_mode import start_tracing

        start_tracing(context, observers, streams)
