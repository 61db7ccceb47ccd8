"""The last resort: compare two runs op by op, and say exactly where a difference enters."""

from dataclasses import replace

from gpu_repro.compare.divergence import Difference, compare
from gpu_repro.compare.traced_ops import EntryPoint, find_entry
from gpu_repro.diagnose.experiments import Cause, Experiments, Setup
from gpu_repro.diagnose.rules.nondeterministic_op import op_cause
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.recording.process_record import Op

LOOK = "Look at what runs there outside PyTorch: an extension, another array library, the clock, a thread or a file."


def locate(experiments: Experiments, setup: Setup, first_divergence: Difference, unit: str, reordered: bool) -> Cause:
    strict = setup.mode == Mode.DETERMINISTIC
    # One step early, because what differs is often made in the step before the one that uses it.
    traced = setup.but(values=True, focus=max(first_divergence.step - 1, 0), unit=unit)
    pair = experiments.repeat(
        traced, "compare every op", steps=None if first_divergence.after_last_step else first_divergence.step + 1
    )
    entry = find_entry(*pair) if pair and compare(*pair).first else None
    if entry and entry.kind == "output" and not entry.random:
        return op_cause(entry.op.name, entry.op.site, entry.op.module, entry.op.backward, strict, pair[0])
    evidence = _describe(entry) if entry else ("Comparing two more runs op by op showed no entry point.",)
    place = at(entry.op.site if entry else None)
    if reordered:
        fix = Fix("Find what feeds this line in the order of finishing, such as a queue filled by threads.")
        finding = Finding(
            Code.DATA_ORDER,
            Severity.WARNING,
            "the same batches arrive in another order",
            evidence=evidence,
            fix=fix,
            **place,
        )
    else:
        finding = replace(
            unexplained(first_divergence, Severity.WARNING, evidence),
            module=entry.op.module if entry else None,
            **place,
        )
    return Cause(finding, None, strict)


def unexplained(
    first_divergence: Difference, severity: Severity, evidence: tuple[str, ...], advice: str = LOOK
) -> Finding:
    message = f"runs part {first_divergence.where()}, and no cause was confirmed"
    return Finding(Code.UNEXPLAINED, severity, message, evidence=evidence, fix=Fix(advice))


def _line(op: Op) -> str:
    place = f"{op.site.file}:{op.site.line}" if op.site else "a line of a library"
    return f"the backward pass of {place}" if op.backward else place


def _describe(entry: EntryPoint) -> tuple[str, ...]:
    op, tensor = entry.op, entry.tensor
    shape = f" ({tensor.dtype.removeprefix('torch.')}, shape {tensor.shape})" if tensor else ""
    first = {
        "input": f"The first tensor that differs is input {entry.position}{shape} of {op.name}, at {_line(op)}.",
        "output": f"The first tensor that differs is the output{shape} of the random op {op.name}, at {_line(op)}.",
        "number": f"The first thing that differs is a Python number given to {op.name}, at {_line(op)}.",
        "path": f"The runs take different paths: only one calls {op.name} at {_line(op)}.",
    }[entry.kind]
    if op.name == "aten::lift_fresh" and entry.kind == "input":
        first = f"The first tensor that differs{shape} is made from Python or NumPy data at {_line(op)}."
    if entry.before is None:
        return first, "No op that we traced came before it."
    return (
        first,
        f"The difference enters between {_line(entry.before)}, where {entry.before.name} still agreed, and there.",
    )
