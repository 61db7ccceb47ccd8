"""Support scripts whose steps we cannot see: seed TensorFlow, make it and JAX deterministic, and record versions."""

import os
import platform
import sys
from types import ModuleType
from typing import Any

from ..context import Context
from ..patching import Function, around
from ..protocol.events import RanWithoutTorch, UnseededTensorFlowDraw
from ..protocol.settings import FIXED_SEED, JAX, STRICT, TENSORFLOW, XLA_FLAG, Seeding, Source


def install(context: Context) -> None:
    """Hook TensorFlow and JAX, should the script import them."""
    strict, first_process = bool(context.settings.intervention.flags.get(STRICT)), os.getpid()
    context.after_import(TENSORFLOW, lambda tensorflow: _seed_tensorflow(context, tensorflow))
    if strict:
        context.after_import(TENSORFLOW, lambda tensorflow: _make_tensorflow_deterministic(context, tensorflow))
    context.after_import(JAX, lambda jax: _watch_jax(context, jax, strict))
    context.before_exit.append(lambda: _record_exit(context, first_process))


def _seed_tensorflow(context: Context, tensorflow: Any) -> None:
    """Seed TensorFlow's global RNG, if the spec or an experiment asks for it."""
    if context.settings.seeding != Seeding.SCRIPT:
        tensorflow.random.set_seed(context.settings.seed)
    elif context.is_controlled(Source.GLOBAL_RNG, TENSORFLOW):
        tensorflow.random.set_seed(FIXED_SEED)


def _make_tensorflow_deterministic(context: Context, tensorflow: Any) -> None:
    """Turn on op determinism, and record the unseeded draws that it would refuse."""

    def get_seed(original: Function, op_seed: object) -> Any:
        # TensorFlow now refuses a draw that has no seed. Let it vary instead, so that the runs show its effect.
        try:
            return original(op_seed)
        except RuntimeError:
            if op_seed is not None:
                raise
            context.record.event(UnseededTensorFlowDraw(site=context.sites.here()))
            return original(int.from_bytes(os.urandom(3), "little") + 1)

    tensorflow.config.experimental.enable_op_determinism()
    if seeds := sys.modules.get("tensorflow.python.framework.random_seed"):
        around(seeds, "get_seed", get_seed)


def _watch_jax(context: Context, jax: ModuleType, strict: bool) -> None:
    """Record JAX's version and device when its backends start. In strict mode, add XLA's flag before that."""
    started = False

    @context.record.safely
    def record_device(clients: dict[str, Any]) -> None:
        gpus = [client.local_devices()[0].device_kind for name, client in clients.items() if name != "cpu"]
        _record_run(context, {JAX: jax.__version__, "device": gpus[0] if gpus else "CPU"})

    def backends(original: Function) -> Any:
        nonlocal started
        if started:
            return original()
        if strict:
            _add_xla_flag()  # XLA reads its flags here, and the script may have set its own since the import
        clients, started = original(), True
        record_device(clients)
        return clients

    if strict:
        _add_xla_flag()
    if hasattr(bridge := sys.modules.get("jax._src.xla_bridge"), "backends"):
        around(bridge, "backends", backends)


def _add_xla_flag() -> None:
    flags = os.environ.get("XLA_FLAGS", "")
    if not flags.endswith(XLA_FLAG):
        os.environ["XLA_FLAGS"] = f"{flags} {XLA_FLAG}".lstrip()


def _record_run(context: Context, versions: dict[str, str]) -> None:
    """Tell the host that the probe was loaded, and that there were no torch steps to miss."""
    context.record.event(RanWithoutTorch({"python": platform.python_version(), **versions}))


def _record_exit(context: Context, first_process: int) -> None:
    """At exit, record a process that used TensorFlow, or never imported torch."""
    if os.getpid() != first_process:  # a forked child
        return
    if (versions := _tensorflow_in_use()) or "torch" not in sys.modules:
        _record_run(context, versions)


def _tensorflow_in_use() -> dict[str, str]:
    """Return TensorFlow's version and device, or nothing if it has not started.

    Being imported is not enough: other libraries import it just because it is installed.
    """
    eager = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    if eager is None or not getattr(eager, "_initialized", False):
        return {}
    config = sys.modules[TENSORFLOW].config
    gpus = [config.experimental.get_device_details(gpu).get("device_name") for gpu in config.get_visible_devices("GPU")]
    return {TENSORFLOW: sys.modules[TENSORFLOW].__version__, "device": (gpus[0] or "GPU") if gpus else "CPU"}
