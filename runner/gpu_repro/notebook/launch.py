"""Run a notebook: `python launch.py NOTEBOOK [ARGUMENT...]`.

It loads this folder as a package, and keeps it off the notebook's import path.
"""

import importlib
import importlib.util
import os
import sys

PACKAGE = "_gpu_repro_notebook"

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(__file__), "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])
    del sys.argv[0]
    importlib.import_module(f"{PACKAGE}.run_cells").run_notebook(sys.argv[0])
