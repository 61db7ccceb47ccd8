"""`seed-ignored`: two declared seeds give the same run."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from gpu_repro.compare.difference import WRITTEN, Aspect
from gpu_repro.compare.divergence import compare
from gpu_repro.diagnose.rule import Rule
from gpu_repro.diagnose.rules.non_finite import non_finite_result
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import SeedCall
from gpu_repro.recording.run_folder import Recording, by_seed

LARGEST_COUNT = 1000  # of examples, for a score that two different runs may share


def findings_in(recordings: Sequence[Recording]) -> Iterator[Finding]:
    """Compare one run of each seed with one of every other."""
    finite = [recording for recording in recordings if not recording.non_finite]  # NaN is alike under any seed
    for one, other in itertools.combinations([repeats[0] for repeats in by_seed(finite).values()], 2):
        if not (one.has_steps and other.has_steps):
            yield from _same_results(one, other)
            continue
        if one.trainer.series.loss.tobytes() != other.trainer.series.loss.tobytes():
            continue
        if _metric_values(one) == _metric_values(other) and _same_steps(one, other):
            yield _finding(one, other, "the same run, bit for bit")
            return
        has_ranks = any(process.role.rank for process in one.trainers)
        if any(one.trainer.series.losses()) and not has_ranks:
            yield replace(_finding(one, other, "the same loss at every step"), severity=Severity.WARNING)


def _same_steps(one: Recording, other: Recording) -> bool:
    """Whether two runs trained and evaluated alike. What they wrote may still differ, as it may name the seed."""
    return all(difference.part in WRITTEN for difference in compare(one, other).differences)


def _metric_values(recording: Recording) -> list[float | None]:
    return [reading.value for reading in recording.readings.values()]


def _same_results(one: Recording, other: Recording) -> Iterator[Finding]:
    """Compare two runs whose steps we did not see, by their metrics and files."""
    has_metrics = bool(one.undeclared_results) or any(value is not None for value in _metric_values(one))
    has_files = any(output.files for output in one.outputs.values())
    if not (has_metrics or has_files) or non_finite_result(one) or not _same_results_written(one, other):
        return
    finding = _finding(one, other, "the same metrics and files")
    if finding.site is None:  # JAX and TensorFlow are seeded out of our sight
        advice = (
            "Make the script's keys and seeds from the declared one: pass {seed} in `args`, or read GPU_REPRO_SEED."
        )
        finding = replace(finding, evidence=(), fix=Fix(advice))
    seeds_differ = {call.seed for call in one.events(SeedCall)} != {call.seed for call in other.events(SeedCall)}
    if _is_coarse(one) and (seeds_differ or finding.site is None):
        doubt = "Numbers this coarse can be equal by chance. Declare the loss or a checkpoint to tell."
        finding = replace(finding, severity=Severity.WARNING, evidence=(doubt,)).at(None)
    yield finding


def _same_results_written(one: Recording, other: Recording) -> bool:
    """Whether two runs differ at most in undeclared numbers that are not named like a result, such as `seed`."""
    other_numbers = one.undeclared.keys() - one.undeclared_results.keys()
    return all(found.part == Aspect.METRIC and found.name in other_numbers for found in compare(one, other).differences)


def _is_coarse(recording: Recording) -> bool:
    """Whether all that a run wrote is ratios of small counts, such as an accuracy on a few examples."""
    readings = (*recording.readings.values(), *recording.undeclared_results.values())
    values = (value for reading in readings for curve in reading.curves for value in curve if math.isfinite(value))
    return not recording.outputs and all(
        math.isclose(Fraction(value).limit_denominator(LARGEST_COUNT), value, rel_tol=1e-7) for value in values
    )


def _finding(one: Recording, other: Recording, what: str) -> Finding:
    """Point at the call that sets the same seed in both runs, if there is one."""
    theirs = {(call.site, call.rng, call.seed) for call in other.events(SeedCall)}
    calls = [call for call in one.events(SeedCall) if call.site]
    fixed = [call for call in calls if (call.site, call.rng, call.seed) in theirs]
    # The last one before training, on the RNG that initialises the weights.
    culprit = max(reversed(fixed), key=lambda call: (call.rng == "torch", -call.step), default=None)
    if culprit is not None:
        evidence = f"This line seeds {culprit.rng} with {culprit.seed}, whichever seed is declared."
        advice = "Use the declared seed here: pass {seed} in `args`, or read GPU_REPRO_SEED."
        if len(fixed) < len(calls):
            advice = "Remove this call, or give the code that needs a fixed seed an RNG of its own."
    elif calls:
        evidence, advice = "No call sets a fixed seed: nothing random reaches the model.", "Declare one seed."
    else:
        evidence, advice = "The script seeds nothing, and nothing random reaches the model.", "Declare one seed."
    message = f"seeds {one.run.seed} and {other.run.seed} give {what}"
    finding = Finding(Code.SEED_IGNORED, Severity.ERROR, message, evidence=(evidence,), fix=Fix(advice))
    return finding.at(culprit.site if culprit else None)


RULE = Rule(
    Code.SEED_IGNORED,
    "Two declared seeds give the same run, so a spread over seeds would mean nothing. An error; a warning if only "
    "the loss is the same.",
    "Runs with different seeds are compared bit by bit. The line is the last call that sets the same seed in both.",
    "Pass `{seed}` to the script and remove fixed seeds, or set `seeding: override` in the spec.",
)
