"""The probe's part in the resume check. Only runs of that check import it."""

from ..context import Context
from ..steps.epochs import Loaders
from ..steps.threads import Observers
from . import copy_files, data_draws, loading, transfer


def install(context: Context, observers: Observers, loaders: Loaders) -> None:
    resume = context.settings.resume
    if resume is None:
        copy_files.install(context, observers)
        return
    after_opening = [] if resume.keeps_state else loading.install(context, resume)
    if resume.keeps_state or resume.put_back:
        transfer.install(context, observers, loaders, after_opening)
        data_draws.install(context)
