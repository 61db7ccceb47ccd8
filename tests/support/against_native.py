"""Compare a replacement with the native op, on a GPU and on the CPU.

On the CPU the replacements are registered for CPU tensors, and take their plain torch paths. With Triton installed,
`TRITON_INTERPRET=1` runs the kernels there instead.
"""

import contextlib
import dataclasses
import warnings

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from gpu_repro.replacements import install, routing
from gpu_repro.replacements.launch import INTERPRETED
from gpu_repro.replacements.table import REPLACEMENTS

on_both = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
no_kernel = pytest.mark.skipif(not INTERPRETED, reason="this op has only a Triton kernel")
with_triton = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=no_kernel), pytest.param("cuda", marks=pytest.mark.gpu)]
)
seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100 if torch.cuda.is_available() else 8 if INTERPRETED else 20,
    phases=[Phase.explicit, Phase.generate],  # shrinking compiles kernels for minutes
    suppress_health_check=list(HealthCheck),
)
ON_CPU = [
    dataclasses.replace(one, keys=tuple(key.replace("CUDA", "CPU") for key in one.keys), silent=True)
    for one in REPLACEMENTS
]


def floats(device):
    """Few native CPU ops take the 16-bit types in every release, and the interpreter does not round bfloat16."""
    halves = [torch.float16, torch.bfloat16] if device == "cuda" else []
    return st.sampled_from([torch.float32, torch.float64, *halves])


def lengths(count, longest=9):
    return st.lists(st.integers(1, longest), min_size=count, max_size=count)


def laid_out(tensor, layout):
    """The same values with other strides."""
    if layout == "channels_last" and tensor.dim() > 2:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return torch.stack([tensor, tensor], -1)[..., 0] if layout == "gaps" else tensor


layouts = st.sampled_from(["contiguous", "channels_last", "gaps"])


@contextlib.contextmanager
def strict(warn_only=False):
    torch._C._set_deterministic_algorithms(True, warn_only=warn_only)  # the public call imports the compiler
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


@contextlib.contextmanager
def replaced(device):
    """Strict mode with the replacements. Yields the set of ops that they have served."""
    served = set()
    kernels = install(_on_use=served.add) if device == "cuda" else routing.registered(ON_CPU, served.add)
    with kernels, strict(), warnings.catch_warnings():
        warnings.filterwarnings("error", "gpu-repro cannot run")  # a broken kernel must not hide behind the plain path
        yield served


def with_gradients(function, layout="contiguous", spoil=None):
    """Makes `function` also return the gradients of its inputs. `spoil` takes the place of one incoming value."""

    def run(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*inputs)
        grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output)
        if spoil is not None:
            grad.view(-1)[grad.numel() // 2] = spoil
        return output.detach(), *torch.autograd.grad(output, inputs, laid_out(grad, layout))

    return run


def results(function, inputs):
    result = function(*inputs)
    return result if isinstance(result, tuple) else (result,)


def same_bits(ones, others):
    as_bytes = [
        [tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8) for tensor in side]
        for side in (ones, others)
    ]
    return all(torch.equal(one, other) for one, other in zip(*as_bytes, strict=True))


def error(tensor, exact):
    gaps = (tensor.to(exact.dtype) - exact).abs().nan_to_num(0, 0, 0)
    return gaps.max().item() if gaps.numel() else 0


def check(function, *inputs):
    """The replacement repeats its bits, and is like the native op in type, layout, non-finite values and accuracy."""
    device = inputs[0].device.type
    exact = results(function, [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs])
    native = results(function, inputs)
    with replaced(device) as served:
        ours = results(function, inputs)
        assert same_bits(ours, results(function, inputs))
    assert served or device == "cuda"  # there, strict mode would have refused an op that needed us

    for mine, theirs, truth in zip(ours, native, exact, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        assert mine.is_contiguous() == theirs.is_contiguous() or device == "cpu"
        if not mine.is_floating_point():
            torch.testing.assert_close(mine, theirs)
            continue
        assert torch.equal(mine.isfinite(), theirs.isfinite())
        # On a handful of values the native op can be exact by luck, so its error counts as at least one rounding.
        rounding = max(torch.finfo(mine.dtype).eps, 1e-13) * max(error(torch.zeros_like(truth), truth), 1)
        assert error(mine, truth) <= 4 * max(error(theirs, truth), rounding)
