"""Override ops that strict mode refuses: with our deterministic kernel, or the native one if the op is allowed."""

import functools
import importlib.util
import os
import sys
from typing import Any

import torch

from . import torch_compat
from .context import Context
from .patching import Function
from .protocol.events import ReplacementUsed

PACKAGE = "_gpu_repro_replacements"
_registrations: list[object] = []  # torch drops a registration with its owner


def install(context: Context) -> None:
    """Register the overrides that this run's intervention asks for."""
    intervention = context.settings.intervention
    for name in intervention.allowed_ops:  # first, since the replacements leave alone an op that is taken
        _allow(name)
    if intervention.replacements:
        _registrations.append(install_replacements(context))


def install_replacements(context: Context) -> Any:
    """Register our kernels, and return the handle whose `undo` removes them."""
    return _load_replacements().install(_on_use=lambda op: context.record.event(ReplacementUsed(op)))


@functools.cache
def _load_replacements() -> Any:
    """Import `gpu_repro.replacements` by its path, since gpu_repro is not installed in the user's environment."""
    folder = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "replacements")
    init = os.path.join(folder, "__init__.py")
    spec = importlib.util.spec_from_file_location(PACKAGE, init, submodule_search_locations=[folder])
    assert spec is not None and spec.loader is not None
    module = sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _allow(name: str) -> None:
    """Let all overloads of an op run in strict mode.

    Only this op comes through Python, so that the others keep their speed.
    """
    space, _, bare = name.partition("::")
    packet = getattr(getattr(torch.ops, space), bare, None)
    library = torch.library.Library(space, "IMPL")
    _registrations.append(library)
    for overload in packet.overloads() if packet else ():
        op = getattr(packet, overload)
        if torch_compat.has_kernel(op.name()):
            library.impl(op, _without_strict_mode(op), "BackendSelect", with_keyset=True)


def _without_strict_mode(op: Any) -> Function:
    """Make a kernel that runs the native op with strict mode turned off."""
    below = torch_compat.dispatch_keys_after(torch_compat.DispatchKey.BackendSelect)
    set_strict = torch_compat.set_strict

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        strict = torch.are_deterministic_algorithms_enabled()
        set_strict(False)
        try:
            return op.redispatch(keys & below, *args, **kwargs)
        finally:
            set_strict(strict)

    return call
