"""The probe's entry point in a run of a check: install it in a process that has only just started."""

import atexit
import os
import sys
from types import ModuleType, TracebackType
from typing import Any

from . import (
    base_commit_leaks,
    bytecode_cache,
    children,
    environment,
    project_imports,
    pytest_tests,
    python_trace,
    saves,
)
from .context import Context
from .gate import Gate
from .patching import Function, around
from .protocol.events import Crashed, TorchImported
from .protocol.settings import SETTINGS_VARIABLE, ProbeSettings, Site
from .record_writer import RecordWriter
from .sources import (
    autotuning,
    cached_files,
    clock,
    completion_order,
    draws,
    exclusive_use,
    listings,
    other_frameworks,
    outside_files,
    rng,
    switches,
)
from .user_code import Sites

# These need no torch. Each has an `install(context)`, and they are installed in this order.
MODULES = (
    project_imports,
    base_commit_leaks,
    bytecode_cache,
    children,
    environment,
    switches,
    rng,
    draws,
    clock,
    listings,
    outside_files,
    cached_files,
    saves,
    completion_order,
    autotuning,
    other_frameworks,
    exclusive_use,
    python_trace,
    pytest_tests,
)


def start() -> None:
    """Load the run's settings and install all that needs no torch. The rest waits for the script to import it."""
    settings = ProbeSettings.load(os.environ[SETTINGS_VARIABLE])
    context = Context(settings, RecordWriter(settings.records), Sites(settings.roots), Gate(settings))
    for install in (children.mark_process, watch_exit, _watch_crash, *(module.install for module in MODULES)):
        context.record.safely(install)(context)
    if settings.instruments.list_sets:
        from .sources.set_order import record_set_uses

        context.before_exit.append(lambda: record_set_uses(context))
    context.after_import("torch", lambda torch: _watch_torch(context, torch))


def _watch_torch(context: Context, torch: ModuleType) -> None:
    """Install the parts of the probe that need torch."""
    from . import no_tracing, op_overrides, torch_compat, trace
    from .steps import epochs, hooks, ranks
    from .trace import profiler

    context.record.event(TorchImported(str(torch.__version__)))
    observers = hooks.install(context)
    loaders = epochs.install(context, observers)
    ranks.install(context, observers, loaders)
    if context.settings.checkpoints or context.settings.resume:
        from . import resume

        resume.install(context, observers, loaders)
    op_overrides.install(context)
    trace.install(context, observers)
    if context.settings.instruments.profile:
        profiler.install(context, torch)
    context.after_import(torch_compat.DYNAMO, lambda _: no_tracing.hide_from_compiler())


def watch_exit(context: Context) -> None:
    """Run the `before_exit` callbacks when the process ends, also through `os._exit`."""

    def finish() -> None:
        for callback in context.before_exit:
            context.record.safely(callback)()

    def exit_now(original: Function, *args: Any, **kwargs: Any) -> None:
        finish()
        original(*args, **kwargs)

    atexit.register(finish)  # registered first, so it runs after the script's own handlers
    around(os, "_exit", exit_now)  # how forked children leave


def _watch_crash(context: Context) -> None:
    """Record an uncaught exception, with the innermost line of the user's code in its traceback."""
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        site, entry = None, trace
        while entry is not None:
            if name := context.sites[entry.tb_frame.f_code.co_filename]:
                site = Site(name, entry.tb_lineno)
            entry = entry.tb_next
        context.record.event(Crashed(kind.__name__, site=site))
        show(kind, error, trace)

    sys.excepthook = excepthook
