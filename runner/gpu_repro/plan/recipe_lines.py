"""The line that a user pastes to set each determinism switch."""

import json
import shlex
from collections.abc import Collection, Mapping

from gpu_repro.probe.protocol.settings import BENCHMARK, CUDNN_DETERMINISTIC, FILL, JAX, STRICT, TENSORFLOW, XLA_FLAG

INSTALL_REPLACEMENTS = ("import gpu_repro.replacements", "gpu_repro.replacements.install()")
FLAG_LINES = {
    STRICT: "torch.use_deterministic_algorithms({})",
    FILL: "torch.utils.deterministic.fill_uninitialized_memory = {}",
    BENCHMARK: "torch.backends.cudnn.benchmark = {}",
    CUDNN_DETERMINISTIC: "torch.backends.cudnn.deterministic = {}",
}
STRICT_LINE = FLAG_LINES[STRICT].format(True)
FRAMEWORK_LINES = {
    TENSORFLOW: "tf.config.experimental.enable_op_determinism()",
    JAX: f'os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " {XLA_FLAG}"',
}


def flag_line(flag: str, value: bool) -> str:
    return FLAG_LINES[flag].format(value)


def variable_line(name: str, value: str) -> str:
    """Set an environment variable from Python."""
    return f"os.environ[{json.dumps(name)}] = {json.dumps(value)}"


def export_line(variables: Mapping[str, str]) -> str:
    """Set environment variables from a shell."""
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def framework_lines(libraries: Collection[str]) -> tuple[str, ...]:
    """The equivalent of strict mode for those of the libraries that are not torch."""
    return tuple(line for name, line in FRAMEWORK_LINES.items() if name in libraries)
