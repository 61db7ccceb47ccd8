"""Compare the spec's pinned versions with what the runs really loaded."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpu_repro.report.model import WARNING, Problem
from gpu_repro.report.wording import LIBRARIES
from gpu_repro.results import Result

OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
TORCH_ON_OLD_DRIVER = b"The NVIDIA driver on your system is too old"
LOG_HEAD_BYTES = 1 << 20
OLD_DRIVER_ADVICE = (
    "Update the driver, or use a torch built for an older CUDA. With our image, `environment: {cuda: 12.8}` "
    "or the `-cuda12.8` tag runs on drivers from 525."
)


def satisfies(version: str, pin: str) -> bool:
    """A pin covers the parts that it names: 9.20 takes 9.20.0 and not 9.2.0, and 2.13.0 takes 2.13.0+cu130."""
    if "+" in pin:
        return version == pin
    parts, wanted = version.partition("+")[0].split("."), pin.split(".")
    # CUDA reports two parts and cuDNN three, while their wheels have more.
    return parts[: len(wanted)] == wanted[: len(parts)]


def pin_problems(pins: Mapping[str, str], results: Iterable[Result]) -> Iterator[Problem]:
    loaded = [process.versions for result in results for process in result.trainers if process.versions]
    for key, pin in pins.items():
        pinned = f"The spec pins {LIBRARIES[key]} {pin}"
        found = {versions[key] for versions in loaded if key in versions}
        if wrong := sorted(version for version in found if not satisfies(version, pin)):
            advice = (
                "The torch wheel decides which torch, CUDA and cuDNN load, whatever the base image has. "
                f"Install the one that you mean, or change `environment.{key}`."
            )
            yield Problem(f"{pinned}, and the runs loaded {' and '.join(wrong)}.", advice)
        elif loaded and not found and all(versions.get("device") == "CPU" for versions in loaded):
            yield Problem(f"{pinned}, and the runs used no GPU.", "Check on a GPU, or remove the pin.")
        elif loaded and not found:
            advice = "It had no part in this result, so the pin was not checked."
            yield Problem(f"{pinned}, which the runs never loaded.", advice, severity=WARNING)


def driver_too_old(needed: str | None, supported: str | None) -> Problem | None:
    """Both are CUDA versions. A driver runs every release of a major version that it knows."""
    if not needed or not supported or (major := int(needed.split(".")[0])) <= int(supported.split(".")[0]):
        return None
    oldest = f", which needs driver {OLDEST_DRIVER[major]} or newer" if major in OLDEST_DRIVER else ""
    return Problem(
        f"The NVIDIA driver is too old for the image: it supports CUDA {supported}, "
        f"and the image's torch is built for CUDA {needed}{oldest}.",
        OLD_DRIVER_ADVICE,
    )


def old_driver_in_log(log: Path) -> Iterator[Problem]:
    """Outside an image we learn it from torch, which warns and falls back to the CPU."""
    with log.open("rb") as file:
        if TORCH_ON_OLD_DRIVER in file.read(LOG_HEAD_BYTES):
            yield Problem("The NVIDIA driver is too old for this torch.", OLD_DRIVER_ADVICE, severity=WARNING)
