"""Step time, and the cost of a mode against the script as written.

Steps within one process share its luck (clocks, memory layout, neighbours), so each run counts as
one observation: the median of its timed steps.
"""

import math
import statistics
from collections.abc import Sequence

from gpu_repro.analysis.student import t_critical
from gpu_repro.report.model import Cost
from gpu_repro.results import Result

FEWEST_STEPS = 3


def run_times(results: Sequence[Result], warmup: int) -> list[float]:
    """Milliseconds a step for each run. Empty unless every run has enough timed steps."""
    times = []
    for result in results:
        if result.run.changes.permit_refused:  # it ran under a dispatch mode, which is slow
            return []
        timed = [ms for ms in result.trainers[0].curves.milliseconds[warmup:] if ms > 0]
        if len(timed) < FEWEST_STEPS:
            return []
        times.append(statistics.median(timed))
    return times


def cost_of(times: Sequence[float], baseline: Sequence[float]) -> Cost | None:
    """The ratio of geometric means, with Student's 95% interval."""
    if min(len(times), len(baseline)) < 2:
        return None
    samples = [[math.log(value) for value in values] for values in (times, baseline)]
    freedom = len(times) + len(baseline) - 2
    variance = sum((len(sample) - 1) * statistics.variance(sample) for sample in samples) / freedom
    margin = t_critical(freedom) * math.sqrt(variance * (1 / len(times) + 1 / len(baseline)))
    centre = statistics.fmean(samples[0]) - statistics.fmean(samples[1])
    return Cost(*(round(math.exp(centre + side * margin), 4) for side in (0, -1, 1)))
