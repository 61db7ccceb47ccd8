"""Hold the determinism switches against the script, and note where it sets them."""

import os
import sys
from types import ModuleType
from typing import Any

from ..context import Context
from ..patching import Function, around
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


def flags_in_force(torch: Any) -> dict[str, bool | str]:
    strict = torch.are_deterministic_algorithms_enabled()
    return {
        STRICT: "warn_only" if strict and torch.is_deterministic_algorithms_warn_only_enabled() else strict,
        FILL: strict and torch._C._get_deterministic_fill_uninitialized_memory(),
        BENCHMARK: torch._C._get_cudnn_benchmark(),
        CUDNN_DETERMINISTIC: torch._C._get_cudnn_deterministic(),
        "matmul.tf32": _tf32(torch, "cuda", "matmul", torch._C._get_cublas_allow_tf32),
        "cudnn.tf32": _tf32(torch, "cuda", "conv", torch._C._get_cudnn_allow_tf32),
    }


def _tf32(torch: Any, backend: str, op: str, old_getter: Function) -> bool:
    # The old getters raise once a script has used the newer precision settings.
    getter = getattr(torch._C, "_get_fp32_precision_getter", None)
    return bool(getter(backend, op) == "tf32" if getter else old_getter())


def install(context: Context) -> None:
    _watch_variables(context)
    context.after_import("torch", lambda torch: _hold_flags(context, torch))
    if context.settings.intervention.flags.get(STRICT):
        context.after_import("torch._inductor.config", _hold_inductor)


def _hold_inductor(config: Any) -> None:
    """As `use_deterministic_algorithms` does, but without importing the compiler for it."""
    if hasattr(config, "deterministic"):
        config.deterministic = True


def _caller() -> str:
    """The first module on the stack that is not merely torch's way to a flag."""
    return next((m for m in calling_modules() if m != "torch" and not m.startswith(SETTER_MODULES)), "")


def _hold_flags(context: Context, torch: Any) -> None:
    held = context.settings.intervention.flags

    def decide(flag: str, wanted: object) -> bool:
        """Note what the script asks for. Returns whether we hold the flag against it."""
        caller = _caller()
        if caller.startswith("torch."):
            return False
        overridden = flag in held and wanted != held[flag]
        if caller != "contextlib":  # `cudnn.flags()` resets flags that its user never named
            context.record.event(SwitchSet(flag, str(wanted), overridden, site=context.sites.here()))
        return overridden

    def set_strict(original: Function, mode: bool, *, warn_only: bool = False) -> None:
        if not decide(STRICT, "warn_only" if mode and warn_only else mode):
            original(mode, warn_only=warn_only)
        elif config := sys.modules.get("torch._inductor.config"):
            _hold_inductor(config)

    def setter(flag: str) -> Function:
        def set_flag(original: Function, value: bool) -> None:
            original(held[flag] if decide(flag, value) else value)

        return set_flag

    if STRICT in held:
        torch._C._set_deterministic_algorithms(held[STRICT])
        if held[STRICT] and needs_cublas_variable(str(torch.__version__)):
            os.environ.setdefault(CUBLAS, CUBLAS_VALUES[0])  # in time: it is read at the first cuBLAS call
    if TF32 in held:  # only ever priced, so it is enough that it holds after the warm-up
        context.after_step.append(lambda: _set_tf32(torch, held[TF32]))
    around(torch._C, "_set_deterministic_algorithms", set_strict)
    for flag, name in ((BENCHMARK, "benchmark"), (CUDNN_DETERMINISTIC, "deterministic")):
        if flag in held:
            getattr(torch._C, f"_set_cudnn_{name}")(held[flag])
        # The property took its setter when torch was imported.
        vars(type(torch.backends.cudnn))[name].setter = around(torch._C, f"_set_cudnn_{name}", setter(flag))
    if FILL in held:  # not held: a script that turns the fill off changes no correct result
        torch._C._set_deterministic_fill_uninitialized_memory(held[FILL])


def _set_tf32(torch: Any, on: bool) -> None:
    torch._C._set_cublas_allow_tf32(on)
    torch._C._set_cudnn_allow_tf32(on)


def _watch_variables(context: Context) -> None:
    held, at_start = context.settings.intervention.variables, dict(os.environ)

    def set_variable(original: Function, environ: object, name: str, value: str) -> None:
        # Some libraries empty the environment for a moment, and then put it back.
        if environ is os.environ and isinstance(value, str) and value not in (os.environ.get(name), at_start.get(name)):
            if name == HASH_SEED or (name == CUBLAS and _cuda_started(sys.modules.get("torch"))):
                context.record.event(VariableSetLate(name, value, site=context.sites.here()))
            elif name in held and not (name == CUBLAS and value in CUBLAS_VALUES) and not _from_torch():
                context.record.event(SwitchSet(name, value, held=True, variable=True, site=context.sites.here()))
                value = held[name]
        original(environ, name, value)

    around(type(os.environ), "__setitem__", set_variable)


def _from_torch() -> bool:
    return next(calling_modules(), "").startswith("torch.")


def _cuda_started(torch: ModuleType | None) -> bool:
    return bool(getattr(getattr(torch, "cuda", None), "_initialized", False))
