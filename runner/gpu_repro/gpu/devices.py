"""The machine's GPUs, as NVML shows them. We only ever read."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    handle: Any


@functools.cache
def all_gpus() -> tuple[Gpu, ...]:
    """None without a driver."""
    cards = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # a card that we may not use
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                cards.append(Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), handle))
    return tuple(cards)


def gpus_named(gpus: Sequence[str] | None) -> list[Gpu]:
    """By number, by the start of a UUID, or by CDI name. None names all."""
    names = ["all"] if gpus is None else [name.rpartition("=")[2] for name in gpus]
    return [
        card
        for card in all_gpus()
        if any(
            name in ("all", str(card.index)) or (name[:4] == "GPU-" and card.uuid.startswith(name)) for name in names
        )
    ]
