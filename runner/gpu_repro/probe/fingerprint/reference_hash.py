"""The definition of the GPU fingerprint, in plain torch. `triton_kernels.py` computes the same number in one launch.

A tensor's bytes are read as 32-bit words. Each word is mixed with its position, and the results
are summed modulo 2**64. Integer addition is associative, so the order in which blocks finish does
not matter, while the order of the words does. The two lowest bits flag non-finite values.
"""

import torch

NON_FINITE, HAS_NAN = 1, 2
FLAG_BITS = 2

POSITION = 0x2545F4914F6CDD1D
FIRST = 0x5851F42D4C957F2D
SECOND = 0x369DEA0F31A53F85
LOW_HALF = 0xFFFFFFFF

BLOCK_BYTES = 1 << 16  # for one program of a kernel
CHUNK_WORDS = 1 << 20  # bounds the scratch memory


def flags_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return the bits NON_FINITE and HAS_NAN for a tensor, as a scalar on its device."""
    if tensor.dtype not in FLOATS:
        return torch.zeros((), dtype=torch.int64, device=tensor.device)
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    low, high = torch.aminmax(real)  # NaN reaches both, and no tensor-sized mask is made
    return ~(low.isfinite() & high.isfinite()) * NON_FINITE + high.isnan() * HAS_NAN


# For the kernel: which bits of a word hold a value's magnitude (upper half, lower half), the
# magnitude of infinity, and whether even-numbered words hold an exponent at all.
FLOATS = {
    torch.float32: (0x7FFFFFFF, 0, 0x7F800000, 1),
    torch.bfloat16: (0x7FFF0000, 0x7FFF0000, 0x7F800000, 1),
    torch.float16: (0x7FFF0000, 0x7FFF0000, 0x7C000000, 1),
    torch.complex64: (0x7FFFFFFF, 0, 0x7F800000, 1),
    torch.complex128: (0x7FFFFFFF, 0, 0x7FF00000, 0),
    torch.float64: (0x7FFFFFFF, 0, 0x7FF00000, 0),
}
NOT_FLOAT = (0, 0, 1, 1)


def fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """Hash a dense tensor. The result stays on its device."""
    total = torch.zeros((), dtype=torch.int64, device=tensor.device)
    if not tensor.numel():
        return total
    flat = tensor.detach().as_strided((tensor.numel(),), (1,))
    raw = flat.view(torch.uint8)
    for start in range(0, len(raw), 4 * CHUNK_WORDS):
        chunk = raw[start : start + 4 * CHUNK_WORDS]
        words = torch.cat([chunk, chunk.new_zeros(-len(chunk) % 4)]).view(torch.int32).long()
        at = torch.arange(start // 4 + 1, start // 4 + 1 + len(words), device=tensor.device)
        mixed = (words + at * POSITION) * FIRST
        mixed = (mixed ^ ((mixed >> 32) & LOW_HALF)) * SECOND
        total += (mixed ^ ((mixed >> 32) & LOW_HALF)).sum()
    return (total << FLAG_BITS) | flags_of(flat)
