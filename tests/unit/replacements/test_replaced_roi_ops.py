import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, laid_out, layouts, lengths, replaced, seeded, with_gradients, with_triton
from gpu_repro.replacements import roi

ops = pytest.importorskip("torchvision.ops")

KINDS = {
    "roi_align-adaptive": (ops.roi_align, {"sampling_ratio": -1}),
    "roi_align-2": (ops.roi_align, {"sampling_ratio": 2}),
    "roi_align-aligned": (ops.roi_align, {"sampling_ratio": -1, "aligned": True}),
    "roi_pool": (ops.roi_pool, {}),
    "ps_roi_pool": (ops.ps_roi_pool, {}),
    "ps_roi_align-adaptive": (ops.ps_roi_align, {"sampling_ratio": -1}),
    "ps_roi_align-1": (ops.ps_roi_align, {"sampling_ratio": 1}),
    "ps_roi_align-3": (ops.ps_roi_align, {"sampling_ratio": 3}),
}
each_kind = pytest.mark.parametrize(("op", "options"), KINDS.values(), ids=KINDS)
floats = st.sampled_from([torch.float32, torch.float64, torch.float16])  # torchvision has no bfloat16 kernels


def random_boxes(count, batch, extent, scale=1.0, grid=None):
    """Some reach beyond the image, lie outside it or are inverted. On a `grid`, some edges tie when rounded."""
    size = torch.tensor(extent[::-1])
    low = (torch.rand(count, 2) * 1.6 - 0.4) * size
    corners = torch.cat([low, low + (torch.rand(count, 2) * 1.2 - 0.1) * size], 1)
    corners = (corners * grid).round() / grid if grid else corners
    return torch.cat([torch.randint(batch, (count, 1)), corners / scale], 1)


def pooling(op, boxes, *args, layout="contiguous", spoil=None, **options):
    return with_gradients(lambda x: op(x, laid_out(boxes.to(x), layout), *args, **options), layout, spoil)


@with_triton
@each_kind
@seeded
@given(data=st.data(), scale=st.sampled_from([1.0, 0.25, 0.3]), grid=st.sampled_from([None, 1, 2]))
def test_roi_ops_match_native(device, op, options, data, scale, grid):
    torch.manual_seed(data.draw(st.integers(0, 99)))
    (batch, channels), bins = data.draw(lengths(2, 3)), data.draw(lengths(2, 3))
    extent, dtype, layout = data.draw(lengths(2, 20)), data.draw(floats), data.draw(layouts)
    boxes = random_boxes(data.draw(st.integers(1, 8)), batch, extent, scale, grid).to(dtype)
    if device == "cpu" and options.get("aligned"):  # there, the forward op fails on an inverted box
        boxes[:, 3:].clamp_(min=boxes[:, 1:3])
    image = torch.randn(batch, channels * math.prod(bins), *extent, device=device, dtype=dtype)
    check(pooling(op, boxes, bins, scale, layout=layout, **options), laid_out(image, layout))


@with_triton
@each_kind
def test_bins_of_a_whole_number_of_pixels_round_as_the_native_op_rounds_them(device, op, options):
    """Compared in one type, since float64 rounds other edges up and would hide a wrong bin in the native error."""
    torch.manual_seed(0)
    boxes = torch.tensor([[0, 1, 0, 1 + length, 1.5] for length in range(1, 64, 2)])
    run, image = pooling(op, boxes, (1, 7), **options), torch.randn(1, 7, 2, 66, device=device)
    native = run(image)[1]
    with replaced(device):
        torch.testing.assert_close(run(image)[1], native, rtol=0, atol=1e-4)


@with_triton
def test_in_float16_a_sample_at_the_images_edge_counts_as_in_the_forward_pass(device):
    torch.manual_seed(90)
    boxes = random_boxes(8, 2, (4, 3), grid=1).half()
    image = torch.randn(2, 6, 4, 3, device=device, dtype=torch.float16)
    check(pooling(ops.roi_align, boxes, (3, 2), sampling_ratio=-1, aligned=True), image)


@with_triton
def test_a_scale_that_is_no_power_of_two_places_samples_as_the_native_op_does(device):
    torch.manual_seed(0)
    run = pooling(ops.ps_roi_align, random_boxes(6, 1, (200, 3), 0.3), 3, 0.3, sampling_ratio=1)
    image = torch.randn(1, 9, 200, 3, device=device)
    native = run(image)[1]
    with replaced(device):
        torch.testing.assert_close(run(image)[1], native, rtol=0, atol=1e-6)


@with_triton
@each_kind
def test_many_boxes_and_channels(device, op, options, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(roi, "SCAN", 8)
    for channels in (18, 132, 260):
        image = torch.randn(2, channels, 5, 18, device=device)
        check(pooling(op, random_boxes(21, 2, (5, 18)), (1, 2), **options), image)


@with_triton
@each_kind
def test_no_boxes_give_a_gradient_of_zero(device, op, options):
    check(pooling(op, torch.zeros(0, 5), 2, **options), torch.ones(2, 4, 5, 5, device=device))


@with_triton
@each_kind
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_non_finite_gradient_stays_where_the_native_op_puts_it(device, op, options, value):
    torch.manual_seed(0)
    image, boxes = torch.randn(1, 4, 12, 12, device=device), torch.tensor([[0, 1.3, 2.1, 7.6, 8.2], [0, 3, 3, 9, 11]])
    run = pooling(op, boxes, 2, spoil=value, **options)
    native = run(image)[1]
    with replaced(device):
        ours = run(image)[1]
    assert not ours.isfinite().all()
    torch.testing.assert_close(ours[native.isfinite()], native[native.isfinite()])


@with_triton
@pytest.mark.parametrize("name", ["_roi_pool_backward", "_ps_roi_pool_backward"])
def test_a_box_of_an_image_outside_the_batch_writes_nothing(device, name):
    boxes, grad = torch.tensor([[-1.0, 0, 0, 3, 3], [2, 0, 0, 3, 3]]), torch.ones(2, 1, 1, 1, device=device)
    with replaced(device):
        ours = getattr(torch.ops.torchvision, name)(grad, boxes.to(device), grad.int(), 1.0, 1, 1, 2, 1, 4, 4)
    assert torch.equal(ours, grad.new_zeros(2, 1, 4, 4))


@with_triton
@pytest.mark.parametrize("bins", [7, 14, 28])
def test_roi_align_with_the_bins_of_mask_r_cnn(device, bins):
    torch.manual_seed(0)
    run = pooling(ops.roi_align, random_boxes(4, 2, (20, 34), 0.25), bins, 0.25, sampling_ratio=2)
    check(run, torch.randn(2, 3, 20, 34, device=device))


STRICT_ROI_ALIGN = """
import sys, torch
from gpu_repro.replacements import install

class OnCuda(torch.Tensor):
    is_cuda = True

if sys.argv[1] == "before":
    import torchvision
handle = install()
from torchvision.ops import roi_align

torch._C._set_deterministic_algorithms(True)
torch.compile = lambda *_, **__: sys.exit("compiled")
image, boxes = torch.ones(1, 1, 4, 4).as_subclass(OnCuda), torch.tensor([[0.0, 0, 0, 3, 3]])
print(roi_align(image, boxes, 2).sum().item())
handle.undo()
assert not any("gpu_repro" in type(finder).__module__ for finder in sys.meta_path)
roi_align(image, boxes, 2)
"""


@pytest.mark.parametrize("imported", ["before", "after"])
def test_strict_roi_align_compiles_nothing_until_the_replacements_are_undone(imported):
    run = subprocess.run([sys.executable, "-c", STRICT_ROI_ALIGN, imported], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("4.0\n", "compiled\n")


@pytest.mark.gpu
def test_strict_roi_align_is_served():
    with replaced("cuda") as served:
        pooling(ops.roi_align, torch.tensor([[0.0, 0, 0, 3, 3]]), 2)(torch.ones(1, 2, 4, 4, device="cuda"))
    assert served == {"torchvision::_roi_align_backward"}
