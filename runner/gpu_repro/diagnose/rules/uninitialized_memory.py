"""`uninitialized-memory`: memory from `torch.empty` or `numpy.empty` is read before it is written."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.compare.line_values import Origin
from gpu_repro.diagnose.ablation import provoke
from gpu_repro.diagnose.experiments import Experiment, Experiments, Setup
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.probe.protocol.events import MemoryAllocated
from gpu_repro.probe.protocol.settings import EVERYWHERE, Intervention, Source
from gpu_repro.recording.run_folder import Recording


def find_reads(experiments: Experiments, steady: Setup, steps: int | None = None) -> list[Cause]:
    """Fill new memory with zeros and then with ones. If that moves the result, find the lines whose memory does."""
    zeros, ones = (steady.plus(Intervention(fills={EVERYWHERE: value})) for value in (0, 1))
    baseline, change = (
        Experiment(zeros, "fill memory with zeros", steps, 2),
        Experiment(ones, "fill it with ones", steps),
    )
    experiments.prepare(baseline, change)
    if not (runs := experiments.run(baseline)) or not (shown := provoke(experiments, runs, change, _allocations)):
        return []
    evidence = f"The cause is confirmed: filling it with ones instead of zeros makes runs diverge {shown[0].where()}."
    return [replace(cause.with_evidence(evidence), survives_strict=True) for cause in shown[1]]


def _allocations(recording: Recording) -> list[Cause]:
    suspects = []
    for site, (made, *_) in by_site([recording], MemoryAllocated).items():
        message = "memory from this line is read, or kept as the model's state, before it is written"
        fix = Fix(f"Initialise it, or create it with `{'np' if made.library == 'numpy' else 'torch'}.zeros`.")
        suspects.append(Cause(RULE.finding(message, fix, made), Intervention(fills={Source.MEMORY.at(site): 0})))
    return suspects


def investigate(divergence: Divergence) -> list[Cause]:
    steps = divergence.experiments.steps_to_see(divergence.runs)
    return find_reads(divergence.experiments, divergence.strictest, steps) if divergence.sample.has_steps else []


def recognise(divergence: Divergence, origin: Origin) -> Iterator[Cause]:
    """Strict mode does not fill NumPy's memory, so that shows as a line whose value varies."""
    lines = (line for recording in divergence.experiments.made for line in recording.source_lines)
    if any(line.site == origin.line.site and "empty" in line.text for line in lines):
        yield from investigate(divergence)


RULE = Rule(
    Code.UNINITIALIZED_MEMORY,
    "Memory is read before it is written. Deterministic mode fills new memory with NaN, which often shows as "
    "`non-finite` too.",
    "Memory from `torch.empty`, `numpy.empty` and the like is filled with zeros, and then with another value, one "
    "line at a time.",
    "Initialise the tensor, or create it with `zeros`.",
    recognise=recognise,
    investigate=investigate,
    area=Area.SWITCHES,
)
