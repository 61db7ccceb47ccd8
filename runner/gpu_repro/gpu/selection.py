"""Choose the GPUs that a run may see."""

import os
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.gpu.devices import all_gpus, gpus_named
from gpu_repro.spec.model import Spec


def is_cdi(name: str) -> bool:
    """Whether this is a Container Device Interface name, such as nvidia.com/gpu=0."""
    return "=" in name


def choose_gpus(spec: Spec, allowed: str | None) -> tuple[str, ...] | None:
    """Return the GPUs for one run, or None for all that there are. `allowed` is the value of --gpus."""
    if spec.device == "cpu":
        return ()
    listed = allowed if allowed not in (None, "all") else os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None if spec.gpus_per_run is None else tuple(map(str, range(spec.gpus_per_run)))
    names = tuple(filter(None, map(str.strip, listed.split(","))))
    if len(set(map(is_cdi, names))) > 1:
        raise UserError(f"--gpus mixes CDI names with other ones: {listed}.", "Use one kind.")
    if spec.gpus_per_run and len(names) == 1 and names[0].endswith("=all"):
        return tuple(f"{names[0].removesuffix('all')}{index}" for index in range(spec.gpus_per_run))
    if spec.gpus_per_run and 0 < len(names) < spec.gpus_per_run:
        raise UserError(
            f"The spec needs {spec.gpus_per_run} GPUs for a run, and only these may be used: {listed}.",
            "Name more GPUs with --gpus, or lower `gpus_per_run`.",
        )
    return names[: spec.gpus_per_run]


def gpu_groups_for(spec: Spec, allowed: str | None) -> list[tuple[str, ...] | None]:
    """Return the groups of GPUs on which cases can run side by side.

    All groups have the same models as the first, so that their step times can be compared.
    """
    first = choose_gpus(spec, allowed)
    if not first or len(spec.cases) == 1:
        return [first]
    every = choose_gpus(replace(spec, gpus_per_run=None), allowed)
    if every is None or every[0].endswith("=all"):
        prefix = every[0].removesuffix("all") if every else ""
        every = tuple(f"{prefix}{gpu.index}" for gpu in all_gpus())
    size = len(first)
    groups = [every[start : start + size] for start in range(size, len(every) - size + 1, size)]
    model = [gpu.name for gpu in gpus_named(first)]
    return [first, *(group for group in groups if [gpu.name for gpu in gpus_named(group)] == model)]


def needs_gpu(spec: Spec, allowed: str | None) -> bool:
    """Whether it is an error if the script never uses a GPU. `allowed` is the value of --gpus."""
    return spec.device == "cuda" or (spec.device == "auto" and allowed is not None)
