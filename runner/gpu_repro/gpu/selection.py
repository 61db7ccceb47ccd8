"""Which cards a run may see."""

import os
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.gpu.devices import all_gpus, gpus_named
from gpu_repro.spec.model import Spec


def is_cdi(name: str) -> bool:
    """Such as nvidia.com/gpu=0."""
    return "=" in name


def choose_gpus(spec: Spec, allowed: str | None) -> tuple[str, ...] | None:
    """`allowed` is what --gpus said. None means all cards."""
    if spec.device == "cpu":
        return ()
    listed = allowed if allowed not in (None, "all") else os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None if spec.gpus_per_run is None else tuple(map(str, range(spec.gpus_per_run)))
    cards = tuple(filter(None, map(str.strip, listed.split(","))))
    if len(set(map(is_cdi, cards))) > 1:
        raise UserError(f"--gpus mixes CDI names with other ones: {listed}.", "Use one kind.")
    if spec.gpus_per_run and len(cards) == 1 and cards[0].endswith("=all"):
        return tuple(f"{cards[0].removesuffix('all')}{index}" for index in range(spec.gpus_per_run))
    if spec.gpus_per_run and 0 < len(cards) < spec.gpus_per_run:
        raise UserError(
            f"The spec needs {spec.gpus_per_run} GPUs for a run, and only these may be used: {listed}.",
            "Name more cards with --gpus, or lower `gpus_per_run`.",
        )
    return cards[: spec.gpus_per_run]


def gpu_groups_for(spec: Spec, allowed: str | None) -> list[tuple[str, ...] | None]:
    """Sets of cards on which cases can run side by side. All are of one model, so that their times compare."""
    first = choose_gpus(spec, allowed)
    if not first or len(spec.cases) == 1:
        return [first]
    every = choose_gpus(replace(spec, gpus_per_run=None), allowed)
    if every is None or every[0].endswith("=all"):
        prefix = every[0].removesuffix("all") if every else ""
        every = tuple(f"{prefix}{card.index}" for card in all_gpus())
    size = len(first)
    lanes = [every[start : start + size] for start in range(size, len(every) - size + 1, size)]
    model = [card.name for card in gpus_named(first)]
    return [first, *(lane for lane in lanes if [card.name for card in gpus_named(lane)] == model)]


def needs_gpu(spec: Spec, allowed: str | None) -> bool:
    return spec.device == "cuda" or (spec.device == "auto" and allowed is not None)
