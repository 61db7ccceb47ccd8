"""The benchmark's cases, which are large enough for the native ops to vary."""

import contextlib
import runpy
from pathlib import Path

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from against_native import error, replaced, same_bits, strict
from gpu_repro.replacements.catalog import COVERED

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/replacements.py"))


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


@pytest.mark.gpu
def test_the_catalog_has_each_op_that_a_dispatch_mode_sees_refused():
    refused = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            try:
                return op(*args, **kwargs or {})
            except RuntimeError:
                refused.add(op._schema.name)
                raise

    for call in map(BENCHMARK["prepare"], BENCHMARK["CASES"]):
        with strict(), Watch(), contextlib.suppress(RuntimeError):
            call()
    assert "aten::grid_sampler_2d_backward" in refused
    assert refused <= COVERED
