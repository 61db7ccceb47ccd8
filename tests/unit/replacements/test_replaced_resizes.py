import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch._decomp import decompositions

from against_native import check, floats, laid_out, layouts, lengths, on_both, replaced, seeded, with_gradients
from gpu_repro.replacements import axis_weights, install, windows

KINDS = {
    "linear": (1, {"mode": "linear"}),
    "bilinear": (2, {"mode": "bilinear"}),
    "trilinear": (3, {"mode": "trilinear"}),
    "bicubic": (2, {"mode": "bicubic"}),
    "antialiased-bilinear": (2, {"mode": "bilinear", "antialias": True}),
    "antialiased-bicubic": (2, {"mode": "bicubic", "antialias": True}),
}
each_kind = pytest.mark.parametrize(("dims", "options"), KINDS.values(), ids=KINDS)


@on_both
@each_kind
@seeded
@given(data=st.data())
def test_resize_matches_native(device, dims, options, data):
    torch.manual_seed(0)
    longest = 9 if dims == 3 else 24
    extent = data.draw(lengths(dims, longest))
    if data.draw(st.booleans()):
        target = {"size": data.draw(lengths(dims, longest))}
    else:
        factors = data.draw(
            st.lists(st.sampled_from([0.3, 0.5, 0.77, 1.04, 1.5, 2, 3.3]), min_size=dims, max_size=dims)
        )
        sizes = [int(length * factor) for length, factor in zip(extent, factors, strict=True)]
        # Where a scale leaves one axis as long as it was, the CPU's op ignores it and CUDA's does not.
        assume(min(sizes) > 0 and (device == "cuda" or all(a != b for a, b in zip(sizes, extent, strict=True))))
        target = {"scale_factor": factors}
    aligned, layout = data.draw(st.booleans()), data.draw(layouts)
    image = torch.randn(*data.draw(lengths(2, 3)), *extent, device=device, dtype=data.draw(floats(device)))
    resize = with_gradients(lambda x: F.interpolate(x, **target, **options, align_corners=aligned), layout)
    check(resize, laid_out(image, layout))


@on_both
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("extent", "size"), [((1, 1), (33, 31)), ((3, 5), (50, 61)), ((70, 90), (2, 3))])
def test_steep_resizes_match_native(device, layout, extent, size):
    torch.manual_seed(0)
    resize = with_gradients(lambda x: F.interpolate(x, size, mode="bilinear"), layout)
    check(resize, laid_out(torch.randn(2, 3, *extent, device=device), layout))


@on_both
def test_long_signals_of_many_lengths_do_not_pile_up_tables(device, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(windows, "MOST_CACHED_BYTES", 100_000)
    for length in range(5000, 5005):
        signal = torch.randn(1, 2, length, device=device)
        check(with_gradients(lambda x: F.interpolate(x, 7001, mode="linear")), signal)
        check(with_gradients(lambda x: F.adaptive_avg_pool1d(x, 49)), signal)
    assert axis_weights.band.cache_info().currsize <= 4


@on_both
@each_kind
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_non_finite_gradient_stays_where_the_native_op_puts_it(device, dims, options, value):
    image = torch.ones(1, 1, *[11] * dims, device=device)
    resize = with_gradients(lambda x: F.interpolate(x, 17, **options), spoil=value)
    native = resize(image)[1]
    with replaced(device):
        ours = resize(image)[1]
    spoilt = ~ours.isfinite()
    assert 0 < spoilt.sum() <= 4**dims
    assert not native[spoilt].isfinite().any()


@on_both
@pytest.mark.parametrize(("dims", "options"), list(KINDS.values())[:4])  # CUDA cannot antialias nothing
def test_an_empty_batch_has_an_empty_gradient(device, dims, options):
    check(with_gradients(lambda x: F.interpolate(x, 7, **options)), torch.ones(0, 2, *[4] * dims, device=device))


@on_both
def test_a_resize_can_be_differentiated_twice(device):
    image = torch.randn(1, 1, 3, 2, device=device, dtype=torch.float64, requires_grad=True)
    with replaced(device):
        assert torch.autograd.gradgradcheck(lambda x: F.interpolate(x, (4, 3), mode="bicubic"), image)


class OnCuda(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize(
    ("name", "dims", "node"),
    [
        ("_upsample_linear_vec", 2, "UpsampleBilinear2DBackward0"),
        ("_upsample_linear_vec", 3, "UpsampleTrilinear3DBackward0"),
        ("upsample_bicubic2d_vec", 2, "UpsampleBicubic2DBackward0"),
    ],
)
def test_the_decompositions_of_strict_mode_give_way_to_the_native_op_on_cuda(name, dims, node):
    torch.manual_seed(0)
    image, original = torch.randn(1, 2, *[4] * dims, requires_grad=True), getattr(decompositions, name)
    with install():
        for size, scales in (([7] * dims, None), (None, [1.5] * dims)):
            decomposed = getattr(decompositions, name)(image, size, False, scales)
            with torch._C.DisableTorchFunctionSubclass():
                native = getattr(decompositions, name)(image.as_subclass(OnCuda), size, False, scales)
            assert native.grad_fn.name() == node != decomposed.grad_fn.name()
            torch.testing.assert_close(native, decomposed)
    assert getattr(decompositions, name) is original


@pytest.mark.gpu
def test_strict_bicubic_resizing_is_served_on_every_torch():
    with replaced("cuda") as served:
        with_gradients(lambda x: F.interpolate(x, 7, mode="bicubic"))(torch.ones(1, 2, 4, 4, device="cuda"))
    assert served == {"aten::upsample_bicubic2d_backward"}


@pytest.mark.gpu
def test_a_gradient_with_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    grad = torch.ones(2, 1030, 1024, 1024, device="cuda", dtype=torch.float16)
    grad[-1, -1] = 2
    with replaced("cuda"):
        result = torch.ops.aten.upsample_bilinear2d_backward(grad, [1024, 1024], [2, 1030, 512, 512], False)
        same = torch.ops.aten.upsample_bilinear2d_backward(grad, [1024, 1024], grad.shape, False)
    assert (result.flatten(0, 1)[:-1] == 4).all() and (result[-1, -1] == 8).all()
    assert torch.equal(same, grad)
