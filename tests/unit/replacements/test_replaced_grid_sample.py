import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, floats, laid_out, layouts, lengths, seeded, with_gradients, with_triton

each_mode = pytest.mark.parametrize(
    ("dims", "mode"), [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
)
paddings = st.sampled_from(["zeros", "border", "reflection"])


@with_triton
@each_mode
@seeded
@given(data=st.data(), padding=paddings, aligned=st.booleans(), layout=layouts)
def test_grid_sample_matches_native(device, dims, mode, data, padding, aligned, layout):
    torch.manual_seed(0)
    batch, channels = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([1, 3, 35 if device == "cuda" else 9]))
    dtype = data.draw(floats(device))
    image = torch.randn(batch, channels, *data.draw(lengths(dims, 7)), device=device, dtype=dtype)
    grid = torch.randn(batch, *data.draw(lengths(dims, 6)), dims, device=device, dtype=dtype) * 1.5
    sample = with_gradients(lambda x, at: F.grid_sample(x, at, mode, padding, aligned), layout)
    check(sample, laid_out(image, layout), laid_out(grid, layout))


@with_triton
@each_mode
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_points_on_pixels_edges_and_halfway_between(device, dims, mode, padding):
    torch.manual_seed(0)
    grid = torch.randint(-24, 25, (1, *[5] * dims, dims), device=device) / 8
    for aligned, length in ((False, 4), (True, 5)):
        image = torch.randn(1, 2, *[length] * dims, device=device)
        check(with_gradients(lambda x, at, aligned=aligned: F.grid_sample(x, at, mode, padding, aligned)), image, grid)


@with_triton
def test_one_gradient_alone_non_finite_values_and_empty_inputs(device):
    torch.manual_seed(0)
    image, grid = torch.randn(2, 3, 6, 6, device=device), torch.rand(2, 5, 5, 2, device=device) - 0.5
    check(with_gradients(lambda at: F.grid_sample(image.to(at), at, align_corners=False)), grid)
    both = with_gradients(lambda x, at: F.grid_sample(x, at, align_corners=False))
    check(both, image[:0], grid[:0])
    grid[0, 0, 0], grid[0, 0, 1], grid[0, 0, 2] = math.nan, math.inf, 1e30
    sample = with_gradients(lambda x: F.grid_sample(x, grid.to(x), align_corners=False), spoil=math.inf)
    check(lambda x: sample(x)[1], image)
