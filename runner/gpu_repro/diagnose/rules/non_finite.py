"""`non-finite`: training broke down into NaN or infinity, so that equal runs prove nothing."""

import math
from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.metric_kinds import words_in
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import LOSS


def findings_in(recordings: Sequence[Recording], severity: Severity) -> Iterator[Finding]:
    """Yield a finding for the earliest weight that is not finite or, without steps, for the first such result."""
    for recording in recordings:
        if not recording.has_steps and (name := non_finite_result(recording)):
            advice = "Look for a division by zero, or a learning rate too high."
            yield _finding(f"{name} is NaN or infinite", recording.run, severity, advice)
            break
    seen = [(process.non_finite, one.run) for one in recordings for process in one.trainers if process.non_finite]
    if seen:
        (step, name), run = min(seen, key=lambda pair: pair[0][0])
        when = f"at step {step}" if step else "from the start"
        advice = "Look for a tensor that is never initialised, a division by zero, or a learning rate too high."
        yield _finding(f"{name} is NaN or infinite {when}", run, severity, advice)


def _finding(message: str, run: Run, severity: Severity, advice: str) -> Finding:
    evidence = f"Seen in {run.mode} mode with seed {run.seed}. Runs that break down alike prove nothing."
    return Finding(Code.NON_FINITE, severity, message, evidence=(evidence,), fix=Fix(advice))


def non_finite_result(recording: Recording) -> str | None:
    """Name a metric or a saved tensor which shows that training broke down, if there is one."""

    def ends_badly(name: str) -> bool:
        reading = recording.reading(name)
        return reading is not None and not all(math.isfinite(curve[-1]) for curve in reading.curves)

    # A score that nobody declared may be undefined, such as the precision of a class that is never predicted.
    all_bad = all(map(ends_badly, recording.undeclared_results))
    telling = [name for name in recording.undeclared_results if all_bad or LOSS in words_in(name)]
    if name := next(filter(ends_badly, [*recording.readings, *telling]), None):
        return f"the metric {name}"
    files = (file for output in recording.outputs.values() for file in output.files)
    return next((f"{part.name or 'all'} of {file.name}" for file in files for part in file.parts if part.all_nan), None)


RULE = Rule(
    Code.NON_FINITE,
    "Trained parameters became NaN or infinite. Runs that break down in the same way agree, and prove nothing, so "
    "this is an error. Buffers, and parameters that start with an infinite mask, may be infinite.",
    "The fingerprint of each parameter says whether all its values are finite.",
    "Lower the learning rate, or look for a division by zero or for memory that is never initialised.",
)
