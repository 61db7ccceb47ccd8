import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, floats, laid_out, layouts, lengths, on_both, replaced, seeded, with_gradients

reductions = st.sampled_from(["mean", "sum"])


@on_both
@seeded
@given(
    data=st.data(),
    extent=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    reduction=reductions,
    weighted=st.booleans(),
    ignored=st.sampled_from([-100, 0, 255]),
    smoothing=st.sampled_from([0.0, 0.1]),
)
def test_cross_entropy_over_images_matches_native(device, data, extent, reduction, weighted, ignored, smoothing):
    torch.manual_seed(0)
    (batch, classes), dtype = data.draw(lengths(2, 5)), data.draw(floats(device))
    target = torch.randint(classes, (batch, *extent), device=device)
    target[torch.rand(target.shape, device=device) < 0.3] = ignored
    weight = torch.rand(classes, device=device).bfloat16() + 0.5

    def loss(logits):
        options = {"ignore_index": ignored, "reduction": reduction, "label_smoothing": smoothing}
        return F.cross_entropy(logits, target, weight.to(logits) if weighted else None, **options)

    logits = torch.randn(batch, classes, *extent, device=device, dtype=dtype)
    check(with_gradients(loss), laid_out(logits, data.draw(layouts)))


@on_both
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(("batch", "label"), [(0, 0), (2, -100), (2, 0), (2, 1)], ids=["empty", "ignored", "inf", "ok"])
def test_nll_with_nothing_to_count_or_an_impossible_class(device, reduction, batch, label):
    log_probs = torch.full((batch, 2, 3, 3), -1.0, device=device)
    log_probs[:, 0] = -math.inf
    target = torch.full((batch, 3, 3), label, device=device)
    check(with_gradients(lambda x: F.nll_loss(x, target, reduction=reduction)), log_probs)


@on_both
@seeded
@given(
    data=st.data(),
    samples=st.lists(st.tuples(st.integers(1, 30), st.integers(0, 8)), min_size=1, max_size=4),
    classes=st.integers(2, 6),
    joined=st.booleans(),
    zero_infinity=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_ctc_loss_matches_native(device, data, samples, classes, joined, zero_infinity, dtype):
    torch.manual_seed(0)
    frames, letters = map(list, zip(*samples, strict=True))  # some targets are too long for their input
    blank = data.draw(st.integers(0, classes - 1))
    targets = (blank + torch.randint(1, classes, (len(samples), 9), device=device)) % classes
    if joined:
        targets = torch.cat([row[:length] for row, length in zip(targets, letters, strict=True)])
    else:
        targets[torch.arange(9) >= torch.tensor(letters)[:, None]] = -100
    if data.draw(st.booleans()):
        frames, letters = torch.tensor(frames), torch.tensor(letters)

    def loss(logits):
        return F.ctc_loss(logits.log_softmax(2).transpose(0, 1), targets, frames, letters, blank, "none", zero_infinity)

    check(with_gradients(loss), torch.randn(len(samples), 31, classes, device=device, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("letters", [300, 1100], ids=["many-warps", "beyond-the-kernel"])
def test_ctc_loss_of_long_targets(letters):
    torch.manual_seed(0)
    steps = 2 * letters
    targets = torch.randint(1, 20, (2, letters), device="cuda")
    loss = with_gradients(lambda x: F.ctc_loss(x.log_softmax(2), targets, [steps, steps - 9], [letters - 5, letters]))
    check(loss, torch.randn(steps, 2, 20, device="cuda"))


@on_both
def test_ctc_loss_of_a_label_that_one_frame_cannot_emit_has_a_finite_gradient(device):
    log_probs = torch.full((4, 1, 3), -1.0, device=device)
    loss = with_gradients(lambda x: F.ctc_loss(x, torch.tensor([[1, 2]], device=device), [4], [2]))
    log_probs[1, 0, 2] = -200
    expected = loss(log_probs)
    log_probs[1, 0, 2] = -math.inf
    with replaced(device):
        torch.testing.assert_close(loss(log_probs), expected)


BAD_TARGET = """
import torch, gpu_repro.replacements
gpu_repro.replacements.install()
torch.use_deterministic_algorithms(True)
print(torch.nn.functional.nll_loss(torch.ones(1, 2, 3, 3).cuda(), torch.full((1, 3, 3), 2).cuda()).item())
"""


@pytest.mark.gpu
def test_a_target_that_is_no_class_fails_on_the_device_as_it_does_natively():
    run = subprocess.run([sys.executable, "-c", BAD_TARGET], capture_output=True, text=True)
    assert run.returncode != 0 and "a target is neither a class nor ignore_index" in run.stdout + run.stderr
