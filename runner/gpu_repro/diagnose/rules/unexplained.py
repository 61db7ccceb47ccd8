"""`unexplained`: no cause was confirmed. Compare two runs op by op, and say where the difference enters."""

from dataclasses import replace

from gpu_repro.compare.difference import Difference
from gpu_repro.compare.divergence import compare
from gpu_repro.compare.traced_ops import EntryKind, EntryPoint, find_entry
from gpu_repro.diagnose.experiments import Cause, Experiments, Setup
from gpu_repro.diagnose.rules import data_order, nondeterministic_op
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import OpDiffered
from gpu_repro.probe.protocol.record import TracedOp
from gpu_repro.probe.protocol.settings import Instruments, StepUnit

OUTSIDE_TORCH = (
    "Look at what runs there outside PyTorch: an extension, another array library, the clock, a thread or a file."
)


def finding(
    divergence: Difference, severity: Severity, evidence: tuple[str, ...], advice: str = OUTSIDE_TORCH
) -> Finding:
    message = f"runs diverge {divergence.where()}, and no cause was confirmed"
    fix = Fix(advice)
    if name := divergence.ignorable_as:
        fix = Fix.ignore(f"{advice} If {name} is no result, add this to the spec:", name)
    return Finding(Code.UNEXPLAINED, severity, message, evidence=evidence, fix=fix)


def without_steps(divergence: Difference, survives_strict: bool) -> Cause:
    evidence = ("Without PyTorch's steps, the runs cannot be compared op by op.",)
    advice = "Look for a seed taken from the clock, for threads, and for a timing or a date in what is compared."
    return Cause(finding(divergence, Severity.WARNING, evidence, advice), survives_strict=survives_strict)


def locate(experiments: Experiments, setup: Setup, divergence: Difference, unit: StepUnit, reordered: bool) -> Cause:
    """Trace two runs around the step where they diverge. `reordered` says that only the batches' order differs."""
    strict = setup.mode == Mode.DETERMINISTIC
    # One step early, because what differs is often made in the step before the one that uses it.
    traced = setup.recording(Instruments(hash_ops=True, focus=max(divergence.step - 1, 0), unit=unit))
    steps = None if divergence.after_last_step else divergence.overall_step + 1
    pair = experiments.repeat(traced, "compare every op", steps=steps)
    entry = find_entry(*pair) if pair and compare(*pair).first else None
    if entry and entry.kind == EntryKind.OUTPUT and not entry.random:
        op = entry.op
        return nondeterministic_op.cause_for(OpDiffered(op.name, op.module, op.backward, site=op.site), strict, pair[0])
    evidence = _describe(entry) if entry else ("Comparing two more runs op by op showed no entry point.",)
    if reordered:
        found = data_order.from_unknown_source(evidence)
    else:
        found = replace(finding(divergence, Severity.WARNING, evidence), module=entry.op.module if entry else None)
    return Cause(found.at(entry.op.site if entry else None), survives_strict=strict)


def _line(op: TracedOp) -> str:
    place = str(op.site or "a line of a library")
    return f"the backward pass of {place}" if op.backward else place


def _describe(entry: EntryPoint) -> tuple[str, str]:
    """Say what differs first, and after which op."""
    op, tensor, at = entry.op, entry.tensor, _line(entry.op)
    shape = f" ({tensor.dtype.removeprefix('torch.')}, shape {tensor.shape})" if tensor else ""
    match entry.kind:
        case EntryKind.INPUT if op.name == "aten::lift_fresh":
            first = f"The first tensor that differs{shape} is made from Python or NumPy data at {at}."
        case EntryKind.INPUT:
            first = f"The first tensor that differs is input {entry.position}{shape} of {op.name}, at {at}."
        case EntryKind.OUTPUT:
            first = f"The first tensor that differs is the output{shape} of the random op {op.name}, at {at}."
        case EntryKind.NUMBER:
            first = f"The first thing that differs is a Python number given to {op.name}, at {at}."
        case EntryKind.PATH:
            first = f"The runs take different paths: only one calls {op.name} at {at}."
    if entry.before is None:
        return first, "No op that we traced came before it."
    before = entry.before
    return first, f"The difference enters between {_line(before)}, where {before.name} still agreed, and there."
