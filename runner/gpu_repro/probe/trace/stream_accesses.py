"""Remember which streams have used which memory, and find the uses that no wait has put in order.

Torch's sanitizer has such a table too, but it knows a tensor only by its first address. It misses a race between a
tensor and its slice, and blames a slice for what an earlier tensor did at the same address.
"""

from typing import Any, NamedTuple

import torch

from ..fingerprint.tensors import is_dense
from .op_origins import Origin

REGIONS_PER_STORAGE = 256


class Region(NamedTuple):
    """The addresses that a tensor surely covers, and the address of its storage."""

    storage: int
    begin: int
    end: int

    @staticmethod
    def of(tensor: torch.Tensor) -> "Region":
        """A strided view counts with its first element only, as another view may lie in its gaps."""
        begin = tensor.data_ptr()
        dense = is_dense(tensor) or is_dense(tensor.permute(sorted(range(tensor.dim()), key=tensor.stride)[::-1]))
        return Region(tensor.untyped_storage().data_ptr(), begin, begin + (tensor.nbytes if dense else tensor.itemsize))


class Access(NamedTuple):
    """An op's use of a tensor."""

    op: str
    origin: Origin
    writes: bool
    stream: int
    launch: int  # its number among all ops


class StreamAccesses:
    """The latest read and write of each region by each stream. `waits` is the sanitizer's record of waits."""

    def __init__(self, waits: Any) -> None:
        self._waits = waits
        self._launches = 0
        self._by_storage: dict[int, dict[tuple[Region, int, bool], Access]] = {}

    def launch(self, streams: list[int]) -> int:
        """Number an op that is about to run on these streams."""
        self._launches += 1
        for stream in streams:
            self._waits.update_seq_num(stream, self._launches)
        return self._launches

    def add(self, region: Region, access: Access) -> list[Access]:
        """Remember an access, and return the earlier ones that it races with."""
        known = self._by_storage.setdefault(region.storage, {})
        racing = [
            earlier
            for (other, stream, writes), earlier in known.items()
            if stream != access.stream
            and (writes or access.writes)
            and other.begin < region.end
            and region.begin < other.end
            and not self._waits.is_ordered_after(access.stream, earlier.launch, stream)
        ]
        key = (region, access.stream, access.writes)
        known.pop(key, None)
        known[key] = access
        if len(known) > REGIONS_PER_STORAGE:
            del known[next(iter(known))]
        return racing

    def forget(self, storage: int) -> None:
        """Drop what is known of memory that has been freed."""
        self._by_storage.pop(storage, None)
