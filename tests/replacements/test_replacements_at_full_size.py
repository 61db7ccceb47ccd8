"""The benchmark's cases, which are large enough for the native ops to vary."""

import runpy
from pathlib import Path

import pytest
from against_native import error, replaced, same_bits

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/replacements.py"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", BENCHMARK["CASES"])
def test_100_calls_give_the_same_bits_and_at_most_4_times_the_native_error(name):
    call = BENCHMARK["prepare"](name)
    exact, native = BENCHMARK["prepare"](name, exact=True)(), call()
    with replaced("cuda"):
        ours = call()
        assert all(same_bits(ours, call()) for _ in range(100))
    for mine, theirs, truth in zip(ours, native, exact, strict=True):
        if mine.is_floating_point():  # any index of a repeated median is right
            assert mine.isfinite().all()
            # A single number, such as a loss, can be exact by luck.
            rounding = truth.abs().item() * 2**-24 if not truth.dim() else 0
            assert error(mine, truth) <= 4 * max(error(theirs, truth), rounding)
