"""Statistics over seeds, and over the runs of one seed, that tell a real difference from noise."""

import math
import statistics
from collections.abc import Callable, Sequence

from gpu_repro.model.report import MetricChange, SeedSpread
from gpu_repro.util.student_t import t_critical

FEWEST_SEEDS = 3  # two values say next to nothing about their spread
POWER = 0.8
LARGEST = 1e150  # the square of anything larger overflows


def usable(values: Sequence[float]) -> bool:
    """Whether all values are finite, and small enough to take their variance."""
    return all(abs(value) < LARGEST for value in values)  # NaN fails it too


def noise_between(base: Sequence[float], head: Sequence[float]) -> tuple[float | None, bool | None]:
    """Return the difference of means that seed noise explains, and whether the actual one is larger.

    This is Welch's test at 95%, on one value for each seed. Both are None with too few seeds on either side.
    """
    if min(len(base), len(head)) < FEWEST_SEEDS or not usable([*base, *head]):
        return None, None
    errors = [statistics.variance(side) / len(side) for side in (base, head)]
    noise, total = 0.0, sum(errors)
    if total:
        base_share, head_share = (error / total for error in errors)
        freedom = 1 / (base_share**2 / (len(base) - 1) + head_share**2 / (len(head) - 1))  # Welch-Satterthwaite
        noise = t_critical(freedom) * math.sqrt(total)
    return noise, abs(statistics.mean(head) - statistics.mean(base)) > noise


def change_between(base: Sequence[float], head: Sequence[float]) -> MetricChange | None:
    """Compare a metric's means at two commits. Returns None if a side has no value, or one that is not finite."""
    if not (base and head and usable([*base, *head])):
        return None
    return MetricChange(statistics.mean(base), statistics.mean(head), *noise_between(base, head))


def spread_over(values: Sequence[float], as_written: Sequence[Sequence[float]]) -> SeedSpread:
    """Summarise how a metric varies over the seeds.

    `values` has one for each of at least two seeds, and `as_written` has the runs of each seed.
    """
    mean, std, count = statistics.mean(values), statistics.stdev(values), len(values)
    margin = t_critical(count - 1) * std / math.sqrt(count)
    noise, _ = noise_between(values, values)
    smaller = _rounded(noise / 2, 1, math.floor) if noise else None
    needed = seeds_to_see(smaller, std) if smaller else None
    return SeedSpread(
        tuple(values), mean, std, mean - margin, mean + margin, _pooled_std(as_written), noise, smaller, needed
    )


def _pooled_std(groups: Sequence[Sequence[float]]) -> float | None:
    """Return the pooled standard deviation within the groups, or None if they cannot give one."""
    groups = [group for group in groups if len(group) > 1]
    if not groups or not all(map(usable, groups)):
        return None
    squares = sum((len(group) - 1) * statistics.variance(group) for group in groups)
    return math.sqrt(squares / sum(len(group) - 1 for group in groups))


def seeds_to_see(difference: float, std: float) -> int:
    """Return how many seeds each side needs to detect a true difference of this size with 80% power."""
    normal = statistics.NormalDist()
    count = max(FEWEST_SEEDS, int(2 * ((normal.inv_cdf(0.975) + normal.inv_cdf(POWER)) * std / difference) ** 2))
    while True:  # Student's is a little wider than the normal distribution that gave the first guess
        freedom = 2 * count - 2
        if (t_critical(freedom) + t_critical(freedom, 2 * POWER - 1)) * std * math.sqrt(2 / count) <= difference:
            return count
        count += 1


def covering_tolerance(largest_gap: float, seeds: int, repeats: int) -> float:
    """Suggest a tolerance that covers every pair of runs in another such check, 19 times in 20.

    That assumes that the noise is normally distributed.
    """
    pairs = seeds * math.comb(repeats, 2)
    return _rounded(largest_gap * t_critical(seeds * (repeats - 1), 1 - 0.05 / pairs), 2, math.ceil)


def _rounded(value: float, digits: int, towards: Callable[[float], int]) -> float:
    """Round to that many significant digits, with `towards` being `math.floor` or `math.ceil`."""
    mantissa, _, exponent = f"{value:.12e}".partition("e")
    return float(f"{towards(round(float(mantissa) * 10 ** (digits - 1), 9))}e{int(exponent) - digits + 1}")
