import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from against_native import check, floats, laid_out, layouts, lengths, on_both, replaced, seeded, with_gradients


@on_both
@pytest.mark.parametrize("dims", [1, 3])
@pytest.mark.parametrize("crops", [False, True])
@seeded
@given(data=st.data())
def test_reflection_padding_matches_native(device, dims, crops, data):
    torch.manual_seed(0)
    extent, padding = data.draw(lengths(dims, 7)), []
    for length in reversed(extent):
        padding += [data.draw(st.integers(1 - length if crops else 0, length - 1)) for _ in range(2)]
        assume(length + sum(padding[-2:]) > 0)
    lead = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))  # with or without a batch
    layout = data.draw(layouts if len(lead) == 2 else st.sampled_from(["contiguous", "gaps"]))
    signal = torch.randn(*lead, *extent, device=device, dtype=data.draw(floats(device)))
    check(with_gradients(lambda x: F.pad(x, padding, "reflect"), layout), laid_out(signal, layout))


@on_both
@pytest.mark.parametrize("dims", [1, 3])
def test_padding_non_finite_values_and_empty_batches(device, dims):
    signal = torch.ones(2, 2, *[4] * dims, device=device)
    check(with_gradients(lambda x: F.pad(x, [3, 2] * dims, "reflect"), spoil=math.inf), signal)
    check(with_gradients(lambda x: F.pad(x, [3, 2] * dims, "reflect")), signal[:0])


@on_both
def test_a_centred_stft_matches_native(device):
    torch.manual_seed(0)

    def spectrum(signal):
        return torch.view_as_real(torch.stft(signal, 64, window=torch.hann_window(64).to(signal), return_complex=True))

    check(with_gradients(spectrum), torch.randn(2, 300, device=device))


@on_both
def test_complex_padding_can_be_differentiated_twice(device):
    torch.manual_seed(0)
    signal = torch.randn(1, 4, device=device, dtype=torch.complex128, requires_grad=True)
    with replaced(device) as served:
        assert torch.autograd.gradcheck(lambda x: F.pad(x, (3, 2), "reflect"), signal)
        assert torch.autograd.gradgradcheck(lambda x: F.pad(x, (3, 2), "reflect"), signal)
    assert served == {"aten::reflection_pad1d_backward"}
