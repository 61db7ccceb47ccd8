"""In a run of the base commit: keep imports from reaching the new code, and say so where that cannot be done."""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from .context import Context

INSTALLED = "-packages/"


def install(context: Context) -> None:
    changed = context.settings.changed
    if changed is None:
        return
    finder = _IntoTheCopy(*context.settings.roots[:2])
    sys.path[:] = map(finder.moved, sys.path)
    sys.meta_path.insert(0, finder)

    def note_installed_copies() -> None:
        modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
        files = (str(object.__getattribute__(module, "__dict__").get("__file__")) for module in modules)
        loaded = {file.rpartition(INSTALLED)[2] for file in files if INSTALLED in file}
        for name in changed:
            parts = name.split("/")
            if name.endswith(".py") and any("/".join(parts[start:]) in loaded for start in range(len(parts))):
                context.record.note("installed-copy", None, name)

    context.before_exit.append(note_installed_copies)


class _IntoTheCopy:
    """An editable install leads to the checkout, by a path entry or by a finder of its own."""

    def __init__(self, copy: str, checkout: str) -> None:
        self._copy = os.path.join(copy, "")
        self._checkout = os.path.join(checkout, "")
        self._searching: set[str] = set()

    def moved(self, path: str) -> str:
        real = os.path.join(os.path.realpath(path), "") if os.path.isabs(path) else ""
        if not real.startswith(self._checkout) or real.startswith(self._copy) or INSTALLED in real:
            return path
        return os.path.normpath(self._copy + real.removeprefix(self._checkout))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in self._searching or name.startswith("_gpu_repro"):
            return None
        self._searching.add(name)
        try:
            found = (f.find_spec(name, path, target) for f in sys.meta_path if hasattr(f, "find_spec"))
            spec = next(filter(None, found), None)
        finally:
            self._searching.discard(name)
        if spec is None or not spec.has_location or not spec.origin or self.moved(spec.origin) == spec.origin:
            if spec and not spec.has_location and spec.submodule_search_locations:  # a namespace package
                spec.submodule_search_locations = list(map(self.moved, spec.submodule_search_locations))
            return spec
        if not os.path.exists(self.moved(spec.origin)):
            raise ModuleNotFoundError(f"No module named {name!r} at the base commit", name=name)
        return importlib.util.spec_from_file_location(name, self.moved(spec.origin))
