"""Choose the GPUs that a run may see."""

import os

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
    listed = _listed(allowed)
    if spec.gpus_per_run is None:
        return listed
    usable = _usable(listed, spec.gpus_per_run)
    if listed and len(usable) < spec.gpus_per_run and not _is_all(listed):
        raise UserError(
            f"The spec needs {spec.gpus_per_run} GPUs for a run, and only these may be used: {', '.join(listed)}.",
            "Name more GPUs with --gpus, or lower `gpus_per_run`.",
        )
    # Ranks may also share a GPU or use the CPU, so their number asks for no more GPUs than there are.
    return usable[: max(spec.gpus_per_run, spec.ranks)]


def _listed(allowed: str | None) -> tuple[str, ...] | None:
    """Return the GPUs that --gpus or else CUDA_VISIBLE_DEVICES names, or None if neither does.

    Those that NVML shows come back as UUIDs, because CUDA, NVML and a container engine may each number them otherwise.
    """
    is_option = allowed not in (None, "all")
    text = allowed if is_option else os.environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return None
    names = tuple(filter(None, map(str.strip, text.split(","))))
    if len(set(map(is_cdi, names))) > 1:
        raise UserError(f"--gpus mixes CDI names with other ones: {text}.", "Use one kind.")
    if any(map(is_cdi, names)):
        return names
    for name in names:
        if is_option and name.isdecimal() and all_gpus() and not gpus_named([name]):
            known = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in all_gpus())
            raise UserError(
                f"--gpus names GPU {name}, and there is none of that number here.", f"Choose from: {known}."
            )
    return tuple(found[0].uuid if len(found := gpus_named([name])) == 1 else name for name in names)


def _is_all(listed: tuple[str, ...]) -> bool:
    return len(listed) == 1 and listed[0].endswith("=all")


def _usable(listed: tuple[str, ...] | None, guess: int) -> tuple[str, ...]:
    """Name each GPU that may be used. If that is all and NVML shows none, an engine may still have `guess` of them."""
    if listed is None:
        return tuple(gpu.uuid for gpu in all_gpus()) or tuple(map(str, range(guess)))
    if _is_all(listed):
        numbers = [gpu.index for gpu in all_gpus()] or range(guess)
        return tuple(f"{listed[0].removesuffix('all')}{number}" for number in numbers)
    return listed


def gpu_groups_for(spec: Spec, allowed: str | None) -> list[tuple[str, ...] | None]:
    """Return the groups of GPUs on which cases can run side by side.

    All groups have the same models as the first, so that their step times can be compared.
    """
    first = choose_gpus(spec, allowed)
    if not first or len(spec.cases) == 1:
        return [first]
    size = len(first)
    every = _usable(_listed(allowed), size)
    groups = [every[start : start + size] for start in range(size, len(every) - size + 1, size)]
    model = [gpu.name for gpu in gpus_named(first)]
    return [first, *(group for group in groups if [gpu.name for gpu in gpus_named(group)] == model)]


def needs_gpu(spec: Spec, allowed: str | None) -> bool:
    """Whether it is an error if the script never uses a GPU. `allowed` is the value of --gpus."""
    return spec.device == "cuda" or (spec.device == "auto" and allowed is not None)
