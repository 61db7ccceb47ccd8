"""What to say about runs in which we saw no step, as with TensorFlow and JAX."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.model.metric_names import words_in
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import LOSS, Spec

ONLY_WRITTEN = "Only metrics and files were compared."
LARGEST_COUNT = 1000


def broken_in(result: Recording) -> str | None:
    def broken(name: str) -> bool:
        reading = result.reading(name)
        return reading is not None and not all(math.isfinite(curve[-1]) for curve in reading.curves)

    # A score that nobody declared may be undefined, such as the precision of a class that is never predicted.
    telling = [name for name in result.found if LOSS in words_in(name) or all(map(broken, result.found))]
    if name := next(filter(broken, [*result.readings, *telling]), None):
        return f"the metric {name}"
    files = (file for output in result.outputs.values() for file in output.files)
    return next((f"{part.name or 'all'} of {file.name}" for file in files for part in file.parts if part.all_nan), None)


def is_coarse(result: Recording) -> bool:
    """Whether all that it wrote is a few ratios of small counts, which two different runs may well share."""
    curves = [curve for reading in (*result.readings.values(), *result.found.values()) for curve in reading.curves]
    values = [value for curve in curves for value in curve if math.isfinite(value)]
    near = (math.isclose(Fraction(value).limit_denominator(LARGEST_COUNT), value, rel_tol=1e-7) for value in values)
    return not result.outputs and all(near)


def problems(spec: Spec, pinned: Sequence[str], results: Sequence[Recording]) -> Iterator[Problem]:
    if not results or any(result.trainers for result in results):
        return
    if spec.steps:
        message = "`steps` had no effect: we see only PyTorch's steps, so the script ran to its end."
        yield Problem(message, "Shorten it with its own option, and remove `steps`.", severity=Severity.WARNING)
    if pinned:
        message = f"The pins on {', '.join(pinned)} were not checked: we learn those versions from PyTorch."
        yield Problem(message, "Pin them in the requirements instead.", severity=Severity.WARNING)
