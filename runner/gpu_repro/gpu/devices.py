"""The machine's GPUs, as NVML shows them. We only ever read."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    """One GPU, with its NVML handle."""

    index: int
    uuid: str
    name: str
    handle: Any


@functools.cache
def all_gpus() -> tuple[Gpu, ...]:
    """Return the GPUs that we may use. Without a driver there are none."""
    gpus = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # a GPU that we may not use
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                gpus.append(Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), handle))
    return tuple(gpus)


def gpus_named(wanted: Sequence[str] | None) -> list[Gpu]:
    """Return the GPUs with these numbers, UUID prefixes or CDI names. None means all."""
    names = ["all"] if wanted is None else [name.rpartition("=")[2] for name in wanted]
    return [gpu for gpu in all_gpus() if any(_has_name(gpu, name) for name in names)]


def _has_name(gpu: Gpu, name: str) -> bool:
    return name in ("all", str(gpu.index)) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
