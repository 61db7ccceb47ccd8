"""Share compiled modules between runs, for environments that were installed without them.

PYTHONPYCACHEPREFIX would hide the bytecode that an environment does have, so this only fills the gaps.
"""

import os
import sys
from importlib.machinery import SourceFileLoader

from .context import Context
from .patching import Function, around
from .user_code import INSTALLED

# Marks a complete file. Python before 3.12.8 keeps one that a full disk cut short, and can then never import it.
END_MARK = b"\0whole"


def install(context: Context) -> None:
    """Make the import system write libraries' bytecode to our cache, and read it there if they have none."""
    settings = context.settings
    if sys.pycache_prefix or settings.cache is None:
        return
    folder, project = os.path.join(settings.cache, "bytecode"), (settings.scratch, *settings.roots)

    def is_library(path: str) -> bool:
        return os.path.isabs(path) and (INSTALLED in path or not path.startswith(project))

    def get_data(original: Function, loader: object, path: str) -> object:
        try:
            return original(loader, path)
        except FileNotFoundError:
            if not (str(path).endswith(".pyc") and is_library(str(path))):
                raise
        data = original(loader, f"{folder}{path}")
        if not data.endswith(END_MARK):
            raise FileNotFoundError(path)
        return data[: -len(END_MARK)]

    def set_data(original: Function, loader: object, path: str, data: bytes, **options: int) -> None:
        if is_library(path) and not path.startswith(settings.scratch):
            original(loader, f"{folder}{path}", bytes(data) + END_MARK, **options)

    around(SourceFileLoader, "get_data", get_data)
    around(SourceFileLoader, "set_data", set_data)
    sys.dont_write_bytecode = False
