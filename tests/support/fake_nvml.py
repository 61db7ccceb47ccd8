"""GPUs that this machine does not have, behind NVML's own functions."""

from dataclasses import dataclass

import pynvml

from gpu_repro.gpu.devices import all_gpus


@dataclass(frozen=True)
class Card:
    name: str = "NVIDIA H100"
    capability: tuple = (9, 0)
    mig: bool = False


def install(monkeypatch, cards, driver="580.65.06"):
    """Card number N gets the UUID GPU-N."""
    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: driver,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda index: f"GPU-{index}",
        "DeviceGetName": lambda index: cards[index].name,
        "DeviceGetCudaComputeCapability": lambda index: cards[index].capability,
        "DeviceGetMigMode": lambda index: [int(cards[index].mig)] * 2,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    all_gpus.cache_clear()
