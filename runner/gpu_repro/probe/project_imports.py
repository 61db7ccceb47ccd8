"""Redirect imports of the project's modules from the checkout to the run's own copy.

Code imported from the checkout would miss what `setup` made and the edits that we try, and all runs would share what it
writes beside itself. In a run of the base commit it would be the new code.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from .context import Context
from .patching import DelegatingFinder
from .user_code import INSTALLED, OUR_CODE


def install(context: Context) -> None:
    """Redirect the entries of `sys.path`, and all later imports."""
    settings = context.settings
    if settings.checkout is None:  # it runs in place
        return
    finder = _CopyFinder(settings.project, settings.checkout, is_base=settings.base is not None)
    sys.path[:] = map(finder.redirect, sys.path)
    sys.meta_path.insert(0, finder)


class _CopyFinder(DelegatingFinder):
    """An import finder that takes from the copy what others find in the checkout.

    An editable install leads to the checkout, by a path entry or by a finder of its own.
    """

    def __init__(self, copy: str, checkout: str, is_base: bool) -> None:
        super().__init__()
        self._is_base = is_base
        self._copy = os.path.join(copy, "")
        self._checkout = os.path.join(checkout, "")

    def redirect(self, path: str) -> str:
        """Return the copy's counterpart of a path in the checkout, and any other path as it is."""
        real = os.path.join(os.path.realpath(path), "") if os.path.isabs(path) else ""
        if not real.startswith(self._checkout) or real.startswith((self._copy, *OUR_CODE)) or INSTALLED in real:
            return path
        moved = os.path.normpath(self._copy + real.removeprefix(self._checkout))
        shared = os.path.realpath(moved) == os.path.realpath(path)  # `data`, or an environment inside the project
        return moved if not shared and (self._is_base or os.path.exists(moved)) else path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Find a module as the other finders do, but in the copy if they find it in the checkout."""
        if name.startswith("_gpu_repro"):
            return None
        if path is not None and not self._is_base:  # a submodule follows its package
            return None
        spec = self.find_with_others(name, path, target)
        if spec is None:
            return None
        if not spec.has_location:
            if spec.submodule_search_locations:  # a namespace package
                spec.submodule_search_locations = list(map(self.redirect, spec.submodule_search_locations))
            return spec
        if not spec.origin or (origin := self.redirect(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {name!r} at the base commit", name=name)
        return importlib.util.spec_from_file_location(name, origin)
