"""Record what else decides a result's bits: the CPU, the number of threads, and the libraries that were imported."""

import builtins
import contextlib
import os
import sys
from collections.abc import Container, Iterator
from os import listdir

from .context import Context
from .patching import is_imported
from .protocol.events import EnvironmentUsed, NotebookRun
from .user_code import file_of


def install(context: Context) -> None:
    """Record the environment at exit. A forked child does so only if it took steps."""
    first_process, at_start = os.getpid(), set(sys.modules)  # .pth files import modules that the script does not

    def record() -> None:
        if context.record.steps or os.getpid() == first_process:
            context.record.event(used(context, at_start))
            for file, code in context.sites.notebooks().items():
                context.record.event(NotebookRun(file, code))

    context.before_exit.append(record)


def used(context: Context, imported_before: Container[str] = ()) -> EnvironmentUsed:
    files = {file_of(module) for name, module in list(sys.modules.items()) if name not in imported_before}
    libraries = dict(sorted(_libraries(files), key=lambda pair: pair[0].lower()))
    return EnvironmentUsed(_machine(), libraries, context.sites.main_script())


def _machine() -> dict[str, str]:
    facts = {"cpu": _field("/proc/cpuinfo", "model name") or os.uname().machine}
    if is_imported("torch"):
        facts["threads"] = str(sys.modules["torch"].get_num_threads())
    return facts


def _libraries(files: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each distribution that installed one of these files."""
    for folder in {os.path.join(entry, "") for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)}:
        loaded = {file.removeprefix(folder) for file in files if file.startswith(folder)}
        for info in _dist_infos(folder) if loaded else ():
            if not loaded.isdisjoint(line.partition(",")[0] for line in _lines(f"{info}/RECORD")):
                name, version = _field(f"{info}/METADATA", "Name"), _field(f"{info}/METADATA", "Version")
                if name and version:
                    yield name, version


def _dist_infos(folder: str) -> list[str]:
    try:
        return [folder + name for name in listdir(folder) if name.endswith(".dist-info")]
    except OSError:  # such as a zip file
        return []


def _field(path: str, name: str) -> str | None:
    """Return the value of the first `name: value` line of a file."""
    pairs = (line.partition(":") for line in _lines(path))
    return next((value.strip() for key, _, value in pairs if key.strip() == name), None)


def _lines(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError), builtins.open(path, encoding="utf-8", errors="replace") as file:
        yield from file
