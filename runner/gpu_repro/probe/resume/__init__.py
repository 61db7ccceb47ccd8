"""The probe's part in the resume check. Only runs of that check import it."""

from ..context import Context
from ..steps.epochs import Loaders
from ..steps.threads import Observers
from . import copy_files, data_draws, loading, transfer
from .schedulers import Schedulers


def install(context: Context, observers: Observers, loaders: Loaders) -> None:
    resume, schedulers = context.settings.resume, Schedulers(context, observers)
    if resume is None:
        copy_files.install(context, observers, schedulers.record)
        return
    context.after_step.append(schedulers.record)
    after_opening = [] if resume.keeps_state else loading.install(context, resume)
    if resume.keeps_state or resume.put_back:
        transfer.install(context, observers, loaders, after_opening)
        data_draws.install(context)
