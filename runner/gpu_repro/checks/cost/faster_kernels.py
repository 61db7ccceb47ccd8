"""Where determinism is costly, would our kernels be faster than the ones that strict mode runs?"""

from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext
from gpu_repro.errors import Unfinished
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.probe.protocol.events import ReplacementUsed
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting
from gpu_repro.timing.timings import Timings
from gpu_repro.util.text import some

COSTLY = 1.1  # times the step as written, over the whole interval
FASTER = 0.95  # times the step without our kernels, likewise
TRIAL_STEPS = 3
TRIAL_FAILED = "A run that tried our kernels for their speed failed. The verdict does not depend on it."


def faster_kernels(case: CaseContext, mode: Mode, timings: Timings) -> Iterator[Finding | Problem]:
    """Yield a note with the measured gain, if there is one. `mode` is the cheapest whose runs were identical."""
    own = case.compared.runs[mode][0]
    cost, _ = timings.cost(mode, Mode.AS_WRITTEN)
    if case.spec.replacements or not own.on_gpu or cost is None or cost.low < COSTLY:
        return
    run = replace(own.run.plus(Intervention(replacements=True)), purpose="try our kernels", steps=TRIAL_STEPS)
    try:
        (trial,) = case.follow_up([run])
    except Unfinished:
        return
    if not trial.ok:
        log = trial.failure.log if trial.failure else ""
        yield Problem(TRIAL_FAILED, "Please report this as a bug.", log, Severity.WARNING)
        return
    if not (ops := sorted({event.op for event in trial.events(ReplacementUsed)})):
        return
    theirs, ours = Setting(mode, own.run.intervention, mode), Setting("our kernels", run.intervention, mode)
    timed = Timer(own, case.follow_up, most_repeats=4).in_fewest_processes([theirs, ours])
    change, _ = timed.cost(ours.name, theirs.name)
    if change and change.high < FASTER:
        yield Finding(
            Code.FASTER_KERNEL,
            Severity.NOTE,
            f"our kernels change the step time of {mode} mode by {change}",
            evidence=(f"They replace {some(ops)}.",),
            fix=Fix(FASTER_KERNEL.remedy),
        )


FASTER_KERNEL = Explanation(
    Code.FASTER_KERNEL,
    "Strict mode runs an op in a slow way, and one of our deterministic kernels makes the step at least 5% faster. "
    "A note.",
    "On a GPU, if the cheapest identical mode costs over 10%, a short run shows whether any of our kernels is used. "
    "If so, that mode is timed with and without them.",
    "Set `replacements: true` in the spec, check again, and train with `gpu-repro exec`.",
)
