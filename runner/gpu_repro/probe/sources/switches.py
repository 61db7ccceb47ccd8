"""Enforce the determinism flags and environment variables of this run, and record where the script sets them."""

import os
import sys
from typing import Any

from ..context import Context
from ..patching import Function, around, is_imported
from ..protocol.events import SwitchSet, VariableSetLate
from ..protocol.settings import (
    BENCHMARK,
    CUBLAS,
    CUBLAS_VALUES,
    CUDNN_DETERMINISTIC,
    FILL,
    HASH_SEED,
    STRICT,
    TF32,
    needs_cublas_variable,
)
from ..user_code import calling_modules

# The public ways to a flag. Any other caller inside torch is saving and restoring it.
SETTER_MODULES = ("torch.backends", "torch.utils.deterministic")


def install(context: Context) -> None:
    """Watch the environment from now on, and torch's flags once it is imported."""
    _watch_variables(context)
    context.after_import("torch", lambda torch: _enforce_flags(context, torch))


def _make_inductor_deterministic(config: Any) -> None:
    """Set Inductor's flag as `use_deterministic_algorithms` does, but without importing the compiler for it."""
    if hasattr(config, "deterministic"):
        config.deterministic = True


def _caller() -> str:
    """Name the first module on the stack that is not merely torch's public way to a flag."""
    return next((m for m in calling_modules() if m != "torch" and not m.startswith(SETTER_MODULES)), "")


def _enforce_flags(context: Context, torch: Any) -> None:
    """Set this run's flags, and patch their setters so that the script cannot change them."""
    from .. import torch_compat

    enforced = context.settings.intervention.flags

    def overrides(flag: str, wanted: object) -> bool:
        """Record the value that the script asks for, and return whether we enforce another."""
        caller = _caller()
        if caller.startswith("torch."):
            return False
        overridden = flag in enforced and wanted != enforced[flag]
        if caller != "contextlib":  # `cudnn.flags()` resets flags that its user never named
            context.record.event(SwitchSet(flag, str(wanted), overridden, **context.sites.place()))
        return overridden

    def set_strict(original: Function, mode: bool, *args: Any, warn_only: bool = False, **kwargs: Any) -> None:
        if not overrides(STRICT, "warn_only" if mode and warn_only else mode):
            original(mode, *args, warn_only=warn_only, **kwargs)
        elif config := sys.modules.get(torch_compat.INDUCTOR_CONFIG):
            _make_inductor_deterministic(config)

    def setter(flag: str) -> Function:
        def set_flag(original: Function, value: bool, *args: Any, **kwargs: Any) -> None:
            original(enforced[flag] if overrides(flag, value) else value, *args, **kwargs)

        return set_flag

    def set_tf32() -> None:
        torch_compat.set_cublas_tf32(enforced[TF32])
        torch_compat.set_cudnn_tf32(enforced[TF32])

    if STRICT in enforced:
        torch_compat.set_strict(enforced[STRICT])
    if enforced.get(STRICT):
        context.after_import(torch_compat.INDUCTOR_CONFIG, _make_inductor_deterministic)
        if needs_cublas_variable(str(torch.__version__)):
            os.environ.setdefault(CUBLAS, CUBLAS_VALUES[0])  # in time: it is read at the first cuBLAS call
    if BENCHMARK in enforced:
        torch_compat.set_cudnn_benchmark(enforced[BENCHMARK])
    if CUDNN_DETERMINISTIC in enforced:
        torch_compat.set_cudnn_deterministic(enforced[CUDNN_DETERMINISTIC])
    if FILL in enforced:  # only set, not enforced: a script that turns the fill off changes no correct result
        torch_compat.set_fill(enforced[FILL])
    if TF32 in enforced:  # only set to measure its cost, so it is enough that it is in force after the warm-up
        context.after_step.append(set_tf32)
    torch_compat.patch_strict_setter(set_strict)
    torch_compat.patch_cudnn_setter("benchmark", setter(BENCHMARK))
    torch_compat.patch_cudnn_setter("deterministic", setter(CUDNN_DETERMINISTIC))


def _watch_variables(context: Context) -> None:
    """Patch `os.environ` to enforce this run's variables, and to record those that are set too late to work."""
    enforced, at_start = context.settings.intervention.variables, dict(os.environ)

    def set_variable(original: Function, environ: object, name: str, value: str) -> None:
        # Some libraries empty the environment for a moment, and then put it back.
        if environ is os.environ and isinstance(value, str) and value not in (os.environ.get(name), at_start.get(name)):
            equivalent = name == CUBLAS and value in CUBLAS_VALUES
            if name == HASH_SEED or (name == CUBLAS and _cuda_started()):
                context.record.event(VariableSetLate(name, value, site=context.sites.here()))
            elif name in enforced and not equivalent and not _from_torch():
                context.record.event(SwitchSet(name, value, held=True, variable=True, site=context.sites.here()))
                value = enforced[name]
        original(environ, name, value)

    around(type(os.environ), "__setitem__", set_variable)


def _from_torch() -> bool:
    return next(calling_modules(), "").startswith("torch.")


def _cuda_started() -> bool:
    if not is_imported("torch"):
        return False
    from .. import torch_compat

    return torch_compat.cuda_started()
