"""The machine's GPUs, as NVML shows them. We only ever read."""

import contextlib
import functools
from collections.abc import Callable, Sequence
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
    capability: tuple[int, int] | None = None  # CUDA's compute capability, if NVML tells it
    has_mig: bool = False  # it is split into MIG instances


@functools.cache
def all_gpus() -> tuple[Gpu, ...]:
    """Return the GPUs that we may use. Without a driver there are none."""
    gpus = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # a GPU that we may not use
                gpus.append(_read_gpu(index))
    return tuple(gpus)


def _read_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    capability = query(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    mig = query(pynvml.nvmlDeviceGetMigMode, handle)  # the current mode, and the pending one
    return Gpu(index, uuid, name, handle, capability and tuple(capability), bool(mig and mig[0]))


def driver_version() -> str | None:
    """Return the NVIDIA driver's version, such as 580.65.06, or None without one."""
    query(pynvml.nvmlInit)
    version: str | None = query(pynvml.nvmlSystemGetDriverVersion)
    return version


def query(function: Callable[..., Any], *args: object) -> Any:
    """Call an NVML function, and return None if it fails."""
    try:
        return function(*args)
    except pynvml.NVMLError:  # what a GPU or a driver supports varies
        return None


def gpus_named(wanted: Sequence[str] | None) -> list[Gpu]:
    """Return the GPUs with these numbers, UUID prefixes or CDI names. None means all."""
    names = ["all"] if wanted is None else [name.rpartition("=")[2] for name in wanted]
    return [gpu for gpu in all_gpus() if any(_has_name(gpu, name) for name in names)]


def _has_name(gpu: Gpu, name: str) -> bool:
    return name in ("all", str(gpu.index)) or (name.startswith("GPU-") and gpu.uuid.startswith(name))


def cuda_numbers(names: Sequence[str]) -> list[str]:
    """Turn UUIDs into the numbers that CUDA gives those GPUs here under CUDA_DEVICE_ORDER=PCI_BUS_ID.

    CUDA_VISIBLE_DEVICES takes UUIDs too, but launchers such as DeepSpeed's read it as a list of integers.
    """
    numbers = {gpu.uuid: str(number) for number, gpu in enumerate(all_gpus())}
    return [numbers.get(name, name) for name in names]
