"""Start the probe. Python runs this at start-up because its folder is on PYTHONPATH, so nothing else may live here."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

PACKAGE = "_gpu_repro_probe"
BOOT = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start(module: str) -> None:
    """Load the probe's folder as the package `PACKAGE`, and call `start()` in one of its modules."""
    folder = os.path.dirname(BOOT)
    init = os.path.join(folder, "__init__.py")
    _execute(importlib.util.spec_from_file_location(PACKAGE, init, submodule_search_locations=[folder]))
    importlib.import_module(f"{PACKAGE}.{module}").start()


def _run_hidden_sitecustomize() -> None:
    """Run the environment's own `sitecustomize`, which this one hides."""
    others = [entry for entry in sys.path if os.path.abspath(entry) != BOOT]
    _execute(importlib.machinery.PathFinder.find_spec("sitecustomize", others))


try:
    if os.environ.get("GPU_REPRO_PROBE") and PACKAGE not in sys.modules:
        _start("start")
    elif os.environ.get("GPU_REPRO_RECIPE") and PACKAGE not in sys.modules:
        _start("exec_mode")
finally:
    _run_hidden_sitecustomize()
