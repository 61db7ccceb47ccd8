"""Student's distribution. SciPy would be our largest dependency."""

import functools
import math


@functools.lru_cache(maxsize=1024)
def t_critical(freedom: float, confidence: float = 0.95) -> float:
    """The t that |T| stays below with this probability. Welch's test has fractions of a degree of freedom."""
    low, high = 0.0, math.pi / 2  # t is sqrt(freedom) * tan(angle), which makes the range finite
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _probability_within(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _probability_within(angle: float, freedom: float) -> float:
    x, y, a, b = math.sin(angle) ** 2, math.cos(angle) ** 2, 0.5, freedom / 2
    if b * x > 50:  # the tails are below a float's precision
        return 1.0
    return _incomplete_beta(x, y, a, b) if x < y else 1 - _incomplete_beta(y, x, b, a)


def _incomplete_beta(x: float, y: float, a: float, b: float) -> float:
    """Regularised, with y = 1 - x. The terms of its hypergeometric series come to shrink by a factor of x."""
    total, term, index = 0.0, 1.0, 0
    while term > 1e-17 * total:
        total += term
        term *= x * (a + b + index) / (a + 1 + index)
        index += 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(y) - log_beta) * total / a
