"""Choose the Python and the CUDA set of our image for a project and a machine, before anything is downloaded."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container import requirements
from gpu_repro.execute.backends.container.engine import NoGpu
from gpu_repro.gpu.cuda_sets import CUDA_SETS, first_that_runs
from gpu_repro.gpu.devices import Gpu, driver_version
from gpu_repro.spec.environment import Environment, satisfies
from gpu_repro.spec.python_versions import versions_wanted

DEFAULT_PYTHON = "3.11"  # that of the Dockerfile's own base
PYTHONS = (DEFAULT_PYTHON, "3.12", "3.13", "3.14", "3.10")  # that the lock files have wheels for, by preference
OWN_TORCH = "list the torch that you need under `environment.requirements`, or name an `environment.image`"


def python_for(environment: Environment, workdir: Path, root: Path) -> str:
    """Return the pinned Python, or else the first of ours that the project's files admit."""
    if pin := environment.pins.get("python"):
        if ".".join(pin.split(".")[:2]) not in PYTHONS:
            advice = f"Choose from {', '.join(sorted(PYTHONS))}, or name an `environment.image` that has it."
            raise UserError(f"Our image cannot be built with Python {pin}.", advice)
        return pin
    starts = [environment.requirements.parent, workdir] if environment.requirements else [workdir]
    folders = [folder for start in starts for folder in (start, *start.parents) if folder.is_relative_to(root)]
    return versions_wanted(PYTHONS, folders)[0]


def base_image_for(python: str) -> str | None:
    """Return the image to build ours on, or None for the Dockerfile's own."""
    return None if python == DEFAULT_PYTHON else f"python:{python}-slim-bookworm"


def cuda_for(environment: Environment, gpus: Sequence[Gpu], uses_image_python: bool = True) -> str:
    """Return the CUDA set that meets the pins and runs on these GPUs. Raises NoGpu if none runs on them.

    Nothing is refused if the requirements may replace our torch, as only installing them shows by which.
    Without `uses_image_python`, the runs may meet a pin with a torch of their own.
    """
    may_replace = environment.requirements is not None and _may_replace_torch(environment.requirements)
    cuda, torch = environment.pins.get("cuda", ""), environment.pins.get("torch", "")
    sets = [one for one in CUDA_SETS if one.major == cuda.partition(".")[0]] or list(CUDA_SETS)
    with_torch = [one for one in sets if not torch or satisfies(one.torch, torch.partition("+")[0])]
    if not with_torch and environment.requirements is None and uses_image_python:
        offered = " or ".join(f"{one.torch} with CUDA {one.cuda}" for one in sets)
        raise UserError(f"The spec pins torch {torch}, and our image has {offered}.", f"Change the pin, {OWN_TORCH}.")
    sets = with_torch or sets
    found = first_that_runs(sets, gpus, driver_version())
    if not isinstance(found, str):
        return found.cuda
    if may_replace or not with_torch:
        return sets[-1].cuda
    first_step = "Remove the pins on torch and CUDA" if len(sets) < len(CUDA_SETS) else "Update the driver if it is old"
    raise NoGpu(f"Our image cannot use this GPU: {found}.", f"{first_step}, {OWN_TORCH}.")


def _may_replace_torch(file: Path) -> bool:
    """Whether the requirements name a framework, or install a project whose own dependencies may."""
    files = requirements.with_includes(requirements.effective(file))
    texts = (path.read_text(encoding="utf-8-sig", errors="replace") for path in files)
    return any(
        re.search(r"\b(torch|jax|tensorflow)|^\s*(-e|--editable|\.)", text, re.MULTILINE | re.IGNORECASE)
        for text in texts
    )
