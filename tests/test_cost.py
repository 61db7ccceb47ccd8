import math
import random

import pytest

from gpu_repro.analysis.cost import cost_of
from gpu_repro.analysis.student import t_critical


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (2, 4.303), (3, 3.182), (10, 2.228), (99, 1.984)])
def test_critical_values_match_the_tables(freedom, tabled):
    assert t_critical(freedom) == pytest.approx(tabled, abs=1e-3)


def test_the_interval_covers_the_true_cost_19_times_in_20():
    rng = random.Random(0)

    def times(mean):
        return [mean * math.exp(rng.gauss(0, 0.03)) for _ in range(2)]

    costs = [cost_of(times(13), times(10)) for _ in range(1000)]
    assert 930 <= sum(cost.low <= 1.3 <= cost.high for cost in costs) <= 970


def test_one_run_gives_no_cost():
    assert cost_of([1.0], [1.0, 1.1]) is None
