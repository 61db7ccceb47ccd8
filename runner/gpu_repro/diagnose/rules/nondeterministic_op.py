"""`nondeterministic-op`: an op gives different outputs on equal inputs."""

import re

from gpu_repro.compare.difference import Difference
from gpu_repro.diagnose.experiments import Cause, Experiment, Setup
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.recipe_lines import STRICT_LINE, framework_lines, variable_line
from gpu_repro.probe.protocol.events import OpDiffered, OpRefused, SwitchSet
from gpu_repro.probe.protocol.settings import (
    CUBLAS,
    CUBLAS_VALUES,
    STRICT,
    Instruments,
    Intervention,
    needs_cublas_variable,
)
from gpu_repro.recording.run_folder import Recording

TRACED_STEPS = 200  # an op that only starts later is found if the runs diverge there
COMPILED_KERNEL = re.compile("(triton|cpp)_.*fused")


def replay_of(setup: Setup, divergence: Difference) -> Experiment:
    """The experiment that runs each op twice. What it records holds even if the run then fails."""
    steps = None if divergence.after_last_step else max(divergence.overall_step + 2, TRACED_STEPS)
    return Experiment(setup.recording(Instruments(replay_ops=True, focus=divergence.step)), "run each op twice", steps)


def causes_in(replayed: Recording, strict: bool) -> list[Cause]:
    """Return a cause for each op that differed. Refused ops are left out, as they have their own finding."""
    refused = {(event.op, event.site) for event in replayed.events(OpRefused)}
    differed = {(event.op, event.site): event for event in replayed.events(OpDiffered)}
    return [cause_for(event, strict, replayed) for key, event in differed.items() if key not in refused]


def cause_for(event: OpDiffered, strict: bool, recording: Recording) -> Cause:
    """Describe an op that differs, and its fix. `strict` says that it differed even in strict mode."""
    evidence = []
    if event.backward and event.site:
        evidence.append("It runs in the backward pass of this line.")
    if COMPILED_KERNEL.match(event.op):
        evidence.append("torch.compile generated this kernel for the region that is entered here.")
    intervention = None
    if not strict:
        fix, intervention = strict_mode_fix(recording)
    elif "::" in event.op:
        fix = Fix("Compute this another way, such as with a dense product or `index_add_` in strict mode.")
    else:
        fix = Fix("Replace its atomic additions by a reduction in a fixed order, or by `index_add_` in strict mode.")
    if strict:
        evidence.append("It differs in strict mode too, which neither fixes nor refuses it.")
    finding = Finding(
        Code.NONDETERMINISTIC_OP,
        Severity.WARNING,
        f"{event.op} differs on equal inputs",
        op=event.op,
        module=event.module,
        evidence=tuple(evidence),
        fix=fix,
    )
    return Cause(finding.at(event.site), intervention, survives_strict=strict)


def strict_mode_fix(recording: Recording) -> tuple[Fix, Intervention]:
    """Return the lines that turn strict mode on for this script, and the intervention that does the same."""
    advice, lines, variables = "Put this at the top of the script:", [STRICT_LINE], {}
    loosened = [event.site for event in recording.events(SwitchSet) if event.switch == STRICT and event.value != "True"]
    if loosened and loosened[-1]:
        advice = f"Make {loosened[-1]}, which now loosens the switch, have this effect:"
    if "cuda" in recording.versions and needs_cublas_variable(recording.versions["torch"]):
        variables[CUBLAS] = CUBLAS_VALUES[0]
        lines.insert(0, variable_line(CUBLAS, CUBLAS_VALUES[0]))
    return Fix.python(advice, *lines), Intervention(flags={STRICT: True}, variables=variables)


def framework_candidate(recording: Recording) -> Cause | None:
    """TensorFlow's or JAX's determinism setting, if the script uses one. It is a cause only if it cures the runs."""
    lines = framework_lines(recording.versions)
    if not lines:
        return None
    message = "an op gives different results unless the framework's determinism setting is on"
    fix = Fix.python("Put this at the top of the script:", *lines)
    finding = Finding(Code.NONDETERMINISTIC_OP, Severity.WARNING, message, fix=fix)
    return Cause(finding, Intervention(flags={STRICT: True}), only_by_fix=True)
