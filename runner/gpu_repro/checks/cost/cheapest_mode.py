"""Choose the cheapest mode whose runs were identical, and write its switches down as a recipe."""

from collections.abc import Sequence

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import Recipe
from gpu_repro.plan.recipe_lines import INSTALL_REPLACEMENTS, export_line, flag_line, framework_lines
from gpu_repro.probe.protocol.events import CompilerImported, OpRefused, ReplacementUsed
from gpu_repro.probe.protocol.settings import CUBLAS, CUBLAS_VALUES, needs_cublas_variable
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.spec.model import Spec
from gpu_repro.timing.timings import Timings

SURELY_SLOWER = 1.05  # lean mode loses only if its whole interval lies above this ratio


def cheapest_mode(compared: ComparedRuns, timings: Timings) -> Mode | None:
    """Return the cheapest mode whose runs were identical, if any is.

    Lean mode only leaves out work, so it wins unless it was measured to be slower. It counts only if deterministic mode
    agrees too, as that mode's NaN fill exposes reads of uninitialised memory.
    """
    identical = {mode for mode, agreement in compared.agreements.items() if agreement.level == Agreement.BITWISE}
    if Mode.DETERMINISTIC not in identical:
        return None
    if Mode.LEAN not in identical:
        return Mode.DETERMINISTIC
    cost, _ = timings.cost(Mode.LEAN, Mode.DETERMINISTIC)
    return Mode.DETERMINISTIC if cost and cost.low > SURELY_SLOWER else Mode.LEAN


def recipe_of(recordings: Sequence[Recording], spec: Spec) -> Recipe:
    """Build the recipe that these identical runs confirm. Its lines leave out switches that nothing in them read."""
    first = recordings[0]
    intervention = first.run.intervention
    variables = dict(intervention.variables)
    if first.on_gpu and needs_cublas_variable(first.versions["torch"]):
        variables.setdefault(CUBLAS, CUBLAS_VALUES[0])
    if first.has_steps:
        flags = {flag: value for flag, value in intervention.flags.items() if first.on_gpu or "cudnn" not in flag}
        lines = tuple(flag_line(flag, value) for flag, value in flags.items())
        if events_in(recordings, ReplacementUsed):
            lines += INSTALL_REPLACEMENTS
    else:
        lines = framework_lines(first.versions)
    refused = {event.op for event in events_in(recordings, OpRefused)}
    return Recipe(
        mode=first.run.mode,
        confirmed_by=spec.repeats,
        flags=dict(intervention.flags),
        variables=variables,
        replacements=spec.replacements,
        allowed_ops=tuple(sorted({*intervention.allowed_ops, *refused})),
        exports=(export_line({name: value for name, value in variables.items() if _was_read(name, first)}),),
        lines=lines,
    )


def _was_read(variable: str, recording: Recording) -> bool:
    """Whether the run used the library that reads this variable, going by the variable's prefix."""
    libraries = {name for process in recording.trainers for name in process.workload.libraries}
    used = {
        "CUBLAS": recording.on_gpu,
        "TORCHINDUCTOR": bool(recording.events(CompilerImported)),
        "NCCL": recording.on_gpu and any(process.role.rank is not None for process in recording.trainers),
        "FLASH": "flash_attn" in libraries,
        "NVTE": "transformer_engine" in libraries,
    }
    return used.get(variable.partition("_")[0], True)
