"""Ops that differ on equal inputs, and the switches that cure them."""

import re
from collections.abc import Iterator

from gpu_repro.compare.divergence import Difference
from gpu_repro.diagnose.experiments import Cause, Experiment, Setup
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.settings import Changes, Site
from gpu_repro.probe.sources.switches import BENCHMARK, CUBLAS, CUBLAS_VALUES, STRICT, needs_cublas_variable
from gpu_repro.recording.run_folder import Recording

CODE = Code.NONDETERMINISTIC_OP
TRACED_STEPS = 200  # an op that only starts later is found if the runs part there
SURVIVES = "It differs in strict mode too, which neither fixes nor refuses it."
STRICT_LINE = "torch.use_deterministic_algorithms(True)"
INDUCTOR = "TORCHINDUCTOR_DETERMINISTIC"


def trace_of(setup: Setup, first_divergence: Difference) -> Experiment:
    """What it notes holds even if the run then fails."""
    steps = None if first_divergence.after_last_step else max(first_divergence.step + 2, TRACED_STEPS)
    return Experiment(setup.but(twin=True, focus=first_divergence.step), "run each op twice", steps)


def unstable_ops(traced: Recording, strict: bool) -> list[Cause]:
    refused = {(note.what, note.site) for note in traced.notes("refused")}
    return [
        op_cause(note.what, note.site, note.detail["module"], note.detail["backward"], strict, traced)
        for note in {(note.what, note.site): note for note in traced.notes("differs")}.values()
        if (note.what, note.site) not in refused
    ]


def op_cause(op: str, site: Site | None, module: str | None, backward: bool, strict: bool, seen: Recording) -> Cause:
    """`strict` says that it differed even in strict mode."""
    evidence = ["It runs in the backward pass of this line."] if backward and site else []
    if not op.startswith("aten::") and re.match("(triton|cpp)_.*fused", op):
        evidence.append("torch.compile generated this kernel for the region that is entered here.")
    if strict:
        evidence.append(SURVIVES)
        advice = "Compute this another way, such as with a dense product or `index_add_` in strict mode."
        if "::" not in op:
            advice = "Replace its atomic additions by a reduction in a fixed order, or by `index_add_` in strict mode."
        fix, change = Fix(advice), None
    else:
        fix, change = strict_mode(seen)
    message = f"{op} differs on equal inputs"
    finding = Finding(
        CODE, Severity.WARNING, message, op=op, module=module, evidence=tuple(evidence), fix=fix, **at(site)
    )
    return Cause(finding, change, strict)


def strict_mode(seen: Recording) -> tuple[Fix, Changes]:
    advice, lines, variables = "Put this at the top of the script", [STRICT_LINE], {}
    undoing = [note.site for note in seen.notes("flag") if note.what == STRICT and note.value != "True"]
    if undoing and undoing[-1]:
        advice = f"Make {undoing[-1].file}:{undoing[-1].line}, which now loosens the switch, have this effect"
    versions = seen.trainers[0].versions if seen.trainers else {}
    if "cuda" in versions and needs_cublas_variable(versions["torch"]):
        variables[CUBLAS] = CUBLAS_VALUES[0]
        lines.insert(0, f'os.environ["{CUBLAS}"] = "{CUBLAS_VALUES[0]}"')
    return Fix(f"{advice}:", tuple(lines)), Changes(flags={STRICT: True}, variables=variables)


def autotuners(as_written: Recording) -> Iterator[Cause]:
    """Candidates only: each counts once turning it off has made the runs agree."""
    if as_written.trainers[0].flags.get(BENCHMARK) and "cudnn" in as_written.trainers[0].versions:
        sites = [note.site for note in as_written.notes("flag") if (note.what, note.value) == (BENCHMARK, "True")]
        finding = Finding(
            Code.AUTOTUNING,
            Severity.WARNING,
            "cuDNN picks its convolution kernels by timing them, and the choice changes the result",
            fix=Fix("Change this line to:", ("torch.backends.cudnn.benchmark = False",)),
            **at(sites[-1] if sites else None),
        )
        yield Cause(finding, Changes(flags={BENCHMARK: False}), False)
    if any(as_written.notes("compiler")):
        message = "torch.compile picks its kernels by timing them, and the choice changes the result"
        fix = Fix("Set this before Python starts:", (f"export {INDUCTOR}=1",))
        yield Cause(
            Finding(Code.AUTOTUNING, Severity.WARNING, message, fix=fix), Changes(variables={INDUCTOR: "1"}), False
        )
