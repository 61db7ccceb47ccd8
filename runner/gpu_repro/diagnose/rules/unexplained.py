"""`unexplained`: no cause was confirmed. Compare two runs op by op, and say where the difference enters."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.compare.difference import Difference
from gpu_repro.compare.traced_ops import EntryKind, EntryPoint, find_entry
from gpu_repro.diagnose.rule import Cause, Divergence, Rule
from gpu_repro.diagnose.rules import data_order, nondeterministic_op
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import OpDiffered
from gpu_repro.probe.protocol.record import TracedOp
from gpu_repro.probe.protocol.settings import Instruments

OUTSIDE_TORCH = "Look at what runs there outside PyTorch: an extension, another array library, a thread or a file."
WITHOUT_STEPS = "Without PyTorch's steps, the runs cannot be compared op by op."


def finding(first: Difference, evidence: Sequence[str], advice: str = OUTSIDE_TORCH) -> Finding:
    fix = Fix(advice)
    if name := first.ignorable_as:
        fix = Fix.ignore(f"{advice} If {name} is no result, add this to the spec:", name)
    return RULE.finding(f"runs diverge {first.where()}, and no cause was confirmed", fix, None, *evidence)


def investigate(divergence: Divergence) -> list[Cause]:
    """The last rule to look. It gives a cause unless an op is known to vary, which may be what makes the batch."""
    first, doubts = divergence.first, divergence.doubts
    is_reordered = divergence.compared.agreements[divergence.setup.mode].comparison.reordered
    if divergence.experiments.only_inputs and not is_reordered:
        return []
    if not divergence.sample.has_steps:
        advice = "Look for threads, for an RNG in compiled code, and for a timing or a date in what is compared."
        return [Cause(finding(first, [WITHOUT_STEPS, *doubts], advice), survives_strict=divergence.is_strict)]
    is_cured = not divergence.is_strictest and divergence.is_cured_by([nondeterministic_op.unnamed(divergence)])
    if is_cured and (races := nondeterministic_op.rare_races(divergence)):
        return races
    entry = _entry_point(divergence)
    if entry and entry.kind == EntryKind.OUTPUT and not entry.random:
        op = entry.op
        seen_once = OpDiffered(op.name, op.module, op.backward, site=op.site)
        return nondeterministic_op.replay(divergence, op.name) or [nondeterministic_op.cause_for(seen_once, divergence)]
    if is_cured:
        return [nondeterministic_op.unnamed(divergence)]
    evidence = [*(_describe(entry) if entry else ["Comparing two more runs op by op showed no entry point."]), *doubts]
    if is_reordered:
        fix = Fix("Find what feeds this line in the order of finishing, such as threads or a parallel query.")
        found = data_order.RULE.finding("the same batches arrive in another order", fix, None, *evidence)
    else:
        found = replace(finding(first, evidence), module=entry.op.module if entry else None)
    return [Cause(found.at(entry.op.site if entry else None), survives_strict=divergence.is_strict)]


def _entry_point(divergence: Divergence) -> EntryPoint | None:
    """Trace from one step early, because what differs is often made in the step before the one that uses it."""
    setup = divergence.tracing(Instruments(hash_ops=True))
    setup = setup.recording(replace(setup.instruments, focus=max(divergence.first.step - 1, 0)))
    pair = divergence.experiments.differing_pair(divergence.experiment(setup, "compare every op"))
    return find_entry(*pair) if pair else None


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


RULE = Rule(
    Code.UNEXPLAINED,
    "The runs diverge, and no cause was confirmed. The source is one that we cannot observe, such as a C++ "
    "extension inside the model, or it acts too rarely for our runs to show it.",
    "Two runs fingerprint the inputs and outputs of every op in the step where they diverge. The finding names the "
    "first tensor that differs, and the lines between which it came to differ.",
    "Look at what runs between those two lines.",
    investigate=investigate,
)
