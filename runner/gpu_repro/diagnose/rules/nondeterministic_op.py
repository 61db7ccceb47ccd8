"""`nondeterministic-op`: an op gives different outputs on equal inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.compare.line_values import Origin
from gpu_repro.diagnose.experiments import Experiment, needs_whole_runs
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule
from gpu_repro.diagnose.rules import overridden_switch
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.patch.changes import AddSwitches
from gpu_repro.plan.recipe_lines import INSTALL_REPLACEMENTS, STRICT_LINE, flag_line, framework_lines, variable_line
from gpu_repro.probe.protocol.events import OpDiffered, OpRefused, ReplacementUsed
from gpu_repro.probe.protocol.settings import (
    CUBLAS,
    CUBLAS_VALUES,
    EVERY_OP,
    FILL,
    STRICT,
    TENSORFLOW,
    Instruments,
    Intervention,
    needs_cublas_variable,
)
from gpu_repro.recording.run_folder import Recording, events_in

FEWEST_REPLAYED_STEPS = 8  # a race may not show at its op's first call
COMPILED = " (compiled)"


def likely_experiments(divergence: Divergence, suspect_op: str = "") -> Iterator[Experiment]:
    """Yield the experiment that runs each op twice."""
    first, setup = divergence.first, divergence.tracing(Instruments(replay_ops=True, suspect_op=suspect_op))
    steps = None if needs_whole_runs(first) else max(first.overall_step + 2, FEWEST_REPLAYED_STEPS)
    yield Experiment(setup, f"run {suspect_op} many times" if suspect_op else "run each op twice", steps)


def investigate(divergence: Divergence) -> list[Cause]:
    return replay(divergence) if divergence.sample.has_steps else _framework(divergence)


def recognise(divergence: Divergence, origin: Origin) -> list[Cause]:
    """Ops can make a model's input too, and their line is then the first to vary."""
    return replay(divergence) if divergence.sample.has_steps and "Tensor" in origin.line.types else []


def replay(divergence: Divergence, suspect_op: str = "") -> list[Cause]:
    """Return a cause for each op that differs when it runs again. What a run records holds even if it then fails."""
    replayed = divergence.experiments.attempt(next(likely_experiments(divergence, suspect_op)))
    differed = {(event.op, event.site): event for event in events_in(replayed, OpDiffered)[::-1]}  # the first of each
    return [cause_for(event, divergence) for event in reversed(differed.values())]


def rare_races(divergence: Divergence) -> list[Cause]:
    """Run every op many times. One such run has more chances to show a race than many runs compared op by op."""
    return replay(divergence, EVERY_OP)


def refused_and_varying(recordings: Sequence[Recording]) -> Iterator[Cause]:
    """Yield the ops that differed in the run that listed those which strict mode refuses."""
    for recording in recordings:
        refused = {(event.op, event.site) for event in recording.events(OpRefused)}
        for event in recording.events(OpDiffered):
            if (event.op.removesuffix(COMPILED), event.site) in refused:
                yield _despite_strict_mode(event)


def cause_for(event: OpDiffered, divergence: Divergence) -> Cause:
    return _despite_strict_mode(event) if divergence.is_strict else _cured_by_strict_mode(_finding(event), divergence)


def unnamed(divergence: Divergence) -> Cause:
    """The cause of runs that strict mode makes agree, while no op has been seen to differ."""
    message = f"an op makes runs diverge {divergence.first.where()}, unless strict mode is on"
    finding = RULE.finding(message, None, None, "It did not differ when we ran each op again, so its race is rare.")
    return replace(_cured_by_strict_mode(finding, divergence), only_by_fix=True)


def _finding(event: OpDiffered, *evidence: str) -> Finding:
    backward = ["It runs in the backward pass of this line."] if event.backward and event.site else []
    compiled = ["torch.compile generated the kernel for this line."] if event.op.endswith(COMPILED) else []
    finding = RULE.finding(f"{event.op} differs on equal inputs", None, event, *backward, *compiled, *evidence)
    return replace(finding, op=event.op, module=event.module)


def _despite_strict_mode(event: OpDiffered) -> Cause:
    if "::" in event.op:
        fix = Fix("Compute this another way, such as with a dense product or `index_add_` in strict mode.")
    else:
        fix = Fix("Replace its atomic additions by a reduction in a fixed order, or by `index_add_` in strict mode.")
    finding = _finding(event, "It differs in strict mode too, which neither fixes nor refuses it.")
    return Cause(replace(finding, fix=fix), survives_strict=True)


def _cured_by_strict_mode(finding: Finding, divergence: Divergence) -> Cause:
    """Add the lines that turn strict mode on: those of lean mode, if its runs were identical."""
    compared, sample = divergence.compared, divergence.sample
    deterministic = compared.runs[Mode.DETERMINISTIC]
    lines, imports, variables = [STRICT_LINE], ["torch"], {}
    if sample.on_gpu and needs_cublas_variable(sample.versions["torch"]):
        variables[CUBLAS] = CUBLAS_VALUES[0]
        lines, imports = [variable_line(CUBLAS, CUBLAS_VALUES[0]), *lines], ["os", *imports]
    if Mode.LEAN in compared.agreements and compared.agreements[Mode.LEAN].level == Agreement.BITWISE:
        lines.append(flag_line(FILL, False))
    if events_in(deterministic, ReplacementUsed):
        lines += INSTALL_REPLACEMENTS
    finding = replace(finding, fix=Fix.python("Turn strict mode on, after the imports:", *lines))
    if compared.refused:  # the script would crash
        return Cause(finding)
    switches = AddSwitches(sample.script or finding.file or "", tuple(lines), tuple(imports))
    changes = (switches, *overridden_switch.changes(deterministic))
    return Cause(finding, Intervention(flags={STRICT: True}, variables=variables), (changes,))


def _framework(divergence: Divergence) -> list[Cause]:
    """Try TensorFlow's or JAX's determinism setting, if the script uses one."""
    sample = divergence.sample
    if divergence.is_strict or not (lines := framework_lines(sample.versions)):
        return []
    message = "an op gives different results unless the framework's determinism setting is on"
    finding = RULE.finding(message, Fix.python("Put this at the top of the script:", *lines))
    imports = (TENSORFLOW,) if TENSORFLOW in sample.versions else ("os",)
    changes = (AddSwitches(sample.script, tuple(line.replace("tf.", f"{TENSORFLOW}.") for line in lines), imports),)
    cause = Cause(finding, Intervention(flags={STRICT: True}), (changes,), only_by_fix=True)
    return [cause] if divergence.is_cured_by([cause]) else []


RULE = Rule(
    Code.NONDETERMINISTIC_OP,
    "An op, a Triton kernel or a compiled region gives different outputs on equal inputs, usually because it adds "
    "with atomics. For a backward op, the line is the forward line that created it.",
    "Ops and kernels are run again on equal inputs, and every bit of the outputs is compared. If none differs "
    "although strict mode makes the runs agree, each is run 50 times. Last, two runs are compared op by op, and the "
    "first op that differs is run many more times.",
    "Call `torch.use_deterministic_algorithms(True)`. If it differs even then, compute it another way: PyTorch's "
    "flag does not reach custom kernels, and misses a few ops of its own.",
    recognise=recognise,
    investigate=investigate,
    area=Area.OPS,
    likely_experiments=likely_experiments,
)
