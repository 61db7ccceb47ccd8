"""Critical values of Student's t distribution. SciPy has them, but would be our largest dependency."""

import functools
import math


@functools.lru_cache(maxsize=1024)
def t_critical(freedom: float, confidence: float = 0.95) -> float:
    """Return the t that |T| stays below with probability `confidence`, found by bisection.

    `freedom` is the degrees of freedom, which in Welch's test need not be whole.
    """
    low, high = 0.0, math.pi / 2  # t is sqrt(freedom) * tan(angle), which makes the range finite
    for _ in range(60):
        angle = (low + high) / 2
        if _probability_within(angle, freedom) < confidence:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _probability_within(angle: float, freedom: float) -> float:
    """Return the probability that |T| is below sqrt(freedom) * tan(angle)."""
    x, y = math.sin(angle) ** 2, math.cos(angle) ** 2
    a, b = 0.5, freedom / 2
    if b * x > 50:  # the tails are below a float's precision
        return 1.0
    return _incomplete_beta(x, y, a, b) if x < y else 1 - _incomplete_beta(y, x, b, a)


def _incomplete_beta(x: float, y: float, a: float, b: float) -> float:
    """Return the regularised incomplete beta function I_x(a, b), given y = 1 - x.

    It sums the hypergeometric series, whose terms come to shrink by a factor of x, so x should be at most 1/2.
    """
    total, term, index = 0.0, 1.0, 0
    while term > 1e-17 * total:
        total += term
        term *= x * (a + b + index) / (a + 1 + index)
        index += 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(y) - log_beta) * total / a
