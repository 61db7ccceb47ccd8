"""The fingerprint sees every bit and the order, for every kind of tensor, on every device."""

import struct
from array import array

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpu_repro.probe.fingerprint import reference_hash
from gpu_repro.probe.fingerprint.fingerprinter import FLAGS, MASK, Fingerprinter

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int16, torch.uint8]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def fingerprinter(tmp_path_factory):
    return Fingerprinter(str(tmp_path_factory.mktemp("kernels")))


def take(fingerprinter, *tensors):
    return list(array("Q", fingerprinter.many(list(tensors))()))


def reference(data):
    total = 0
    for at, (word,) in enumerate(struct.iter_unpack("<i", data + bytes(-len(data) % 4)), 1):
        mixed = (word + at * reference_hash.POSITION) * reference_hash.FIRST & MASK
        mixed = (mixed ^ mixed >> 32) * reference_hash.SECOND & MASK
        total += mixed ^ mixed >> 32
    return total << reference_hash.FLAG_BITS & MASK


def from_bytes(data):
    return torch.tensor(list(data), dtype=torch.uint8)


@given(st.binary(min_size=1, max_size=70))
def test_plain_path_computes_the_definition(data):
    assert reference_hash.fingerprint(from_bytes(data)).item() & MASK == reference(data)


def test_plain_path_is_the_same_in_chunks(monkeypatch):
    tensor = torch.arange(1001, dtype=torch.int16)
    whole = reference_hash.fingerprint(tensor)
    monkeypatch.setattr(reference_hash, "CHUNK_WORDS", 7)
    assert reference_hash.fingerprint(tensor) == whole


@pytest.mark.parametrize("device", DEVICES)
@given(data=st.binary(min_size=1, max_size=70), where=st.integers(0))
def test_any_one_bit_changes_it(fingerprinter, device, data, where):
    one, other = from_bytes(data), from_bytes(data)
    other[where // 8 % len(data)] ^= 1 << where % 8
    assert len(set(take(fingerprinter, one.to(device), other.to(device)))) == 2
    assert reference_hash.fingerprint(one) != reference_hash.fingerprint(other)


@pytest.mark.parametrize("device", DEVICES)
def test_order_and_sign_change_it(fingerprinter, device):
    rows = torch.randn(300, 200, generator=torch.Generator().manual_seed(0)).to(device)
    zeros = torch.zeros(4, device=device)
    variants = [rows, rows.flip(0), rows.roll(1, 1), -rows, rows.T, zeros, -zeros]
    assert len(set(take(fingerprinter, *variants))) == len(variants)
    assert take(fingerprinter, rows.clone()) == take(fingerprinter, rows)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES[:4])
@pytest.mark.parametrize("at", [0, 1, 40_000, 70_000])
def test_flags_tell_nan_from_infinity(fingerprinter, device, dtype, at):
    tensors = []
    for value in (torch.finfo(dtype).max, -float("inf"), float("nan")):
        tensors.append(torch.randn(70_001, generator=torch.Generator().manual_seed(0)).to(device, dtype))
        tensors[-1][at] = value
    assert [value & FLAGS for value in take(fingerprinter, *tensors)] == [0, reference_hash.NON_FINITE, FLAGS]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: x[:, 1::2],
        lambda x: x.half().flatten()[1:],
        lambda x: x[:1].expand(10**6, -1),
        lambda x: torch.complex(x, x).conj(),
        lambda x: x > 1,
        lambda x: x.view(1, 2, 2, 2).contiguous(memory_format=torch.channels_last),
        lambda x: torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged),
    ],
)
def test_other_layouts_are_seen(fingerprinter, device, make):
    values = torch.arange(1.0, 9.0, device=device).view(2, 4)
    changed = values.clone()
    changed[0, 1] = 0.5
    first, again, other = take(fingerprinter, make(values), make(values.clone()), make(changed))
    assert first == again != other


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_without_values_are_passed_over(fingerprinter, device):
    freed = torch.ones(1000, device=device)
    freed.untyped_storage().resize_(0)
    absent = [torch.empty(0, device=device), freed, torch.nn.UninitializedParameter(), torch.ones(3, device="meta")]
    assert take(fingerprinter, *absent) == [0] * 4
    assert take(fingerprinter, *absent[:2]) == [0] * 2


@pytest.mark.gpu
def test_kernel_matches_the_plain_path_at_every_size(fingerprinter):
    generator = torch.Generator().manual_seed(0)
    tensors = [
        (torch.randn(size + skip, generator=generator) * 50).to("cuda", dtype)[skip:]
        for dtype in DTYPES
        for size in (1, 2, 3, 5, 4095, 4096, 16_384, 16_385, 65_536, 65_539, 1_000_003)
        for skip in (0, 4)
    ]
    assert take(fingerprinter, *tensors) == [reference_hash.fingerprint(tensor).item() & MASK for tensor in tensors]
    assert fingerprinter.hasher.method == "triton"
    singly = b"".join(read() for read in list(map(fingerprinter.one, tensors)))
    assert list(array("Q", singly)) == take(fingerprinter, *tensors)


@pytest.mark.gpu
def test_without_triton_the_numbers_are_the_same(fingerprinter, monkeypatch, tmp_path):
    tensors = [torch.randn(70_001, device="cuda"), torch.empty(0, device="cuda")]
    expected = take(fingerprinter, *tensors)
    fallback = Fingerprinter(str(tmp_path))
    monkeypatch.setattr("gpu_repro.probe.fingerprint.triton_kernels.fingerprint_many", None)
    assert take(fallback, *tensors) == expected
    assert fallback.hasher.method == "torch"
