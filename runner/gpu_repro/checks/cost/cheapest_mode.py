"""The recipe that a mode's identical runs confirm."""

import shlex
from collections.abc import Sequence

from gpu_repro.checks.cost.gpu_activity import on_gpu
from gpu_repro.model.report import Recipe
from gpu_repro.probe.sources.frameworks import JAX, TENSORFLOW, XLA_FLAG
from gpu_repro.probe.sources.switches import CUBLAS, CUBLAS_VALUES, FILL, STRICT, needs_cublas_variable
from gpu_repro.recording.run_folder import Recording

INSTALL = ("import gpu_repro.replacements", "gpu_repro.replacements.install()")
FRAMEWORK_LINES = {
    TENSORFLOW: "tf.config.experimental.enable_op_determinism()",
    JAX: f'os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " {XLA_FLAG}"',
}


def framework_lines(result: Recording) -> tuple[str, ...]:
    """What strict mode stands for in a script without torch steps."""
    return tuple(line for name, line in FRAMEWORK_LINES.items() if name in result.versions)


def replacements_in(results: Sequence[Recording]) -> tuple[str, ...]:
    return tuple(sorted({note.what for result in results for note in result.notes("replacement")}))


def recipe_of(results: Sequence[Recording], replacements: bool) -> Recipe:
    """The lines leave out what nothing in these runs could have read."""
    result, changes = results[0], results[0].run.changes
    variables = dict(changes.variables)
    if on_gpu(result) and needs_cublas_variable(result.trainers[0].versions["torch"]):
        variables.setdefault(CUBLAS, CUBLAS_VALUES[0])
    read = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items() if _was_read(name, result))
    lines = [_line(flag, value) for flag, value in changes.flags.items() if on_gpu(result) or "cudnn" not in flag]
    refused = {note.what for run in results for note in run.notes("refused")}
    return Recipe(
        mode=result.run.mode,
        confirmed_by=sum(run.run.seed == result.run.seed for run in results),
        flags=dict(changes.flags),
        variables=variables,
        replacements=replacements,
        allowed_ops=tuple(sorted({*changes.allowed_ops, *refused})),
        exports=(f"export {read}",),
        lines=(*lines, *(INSTALL if replacements_in(results) else ())) if result.trainers else framework_lines(result),
    )


def _line(flag: str, value: bool) -> str:
    if flag == STRICT:
        return f"torch.use_deterministic_algorithms({value})"
    return f"torch.utils.deterministic.{flag} = {value}" if flag == FILL else f"torch.backends.{flag} = {value}"


def _was_read(variable: str, result: Recording) -> bool:
    libraries = {name for process in result.trainers for name in process.workload.get("libraries", ())}
    readers = {
        "CUBLAS": on_gpu(result),
        "TORCHINDUCTOR": any(result.notes("compiler")),
        "NCCL": on_gpu(result) and any(process.role.get("rank") is not None for process in result.trainers),
        "FLASH": "flash_attn" in libraries,
        "NVTE": "transformer_engine" in libraries,
    }
    return readers.get(variable.partition("_")[0], True)
