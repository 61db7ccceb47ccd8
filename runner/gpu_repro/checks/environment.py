"""Compare the spec's pinned versions with what the runs really loaded."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpu_repro.gpu.driver import OLD_DRIVER_ADVICE
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import LIBRARIES
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.environment import satisfies

TORCH_ON_OLD_DRIVER = b"The NVIDIA driver on your system is too old"
LOG_HEAD_BYTES = 1 << 20


def pin_problems(pins: Mapping[str, str], results: Iterable[Recording]) -> Iterator[Problem]:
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
            yield Problem(f"{pinned}, which the runs never loaded.", advice, severity=Severity.WARNING)


def old_driver_in_log(log: Path) -> Iterator[Problem]:
    """Outside an image we learn it from torch, which warns and falls back to the CPU."""
    with log.open("rb") as file:
        if TORCH_ON_OLD_DRIVER in file.read(LOG_HEAD_BYTES):
            yield Problem("The NVIDIA driver is too old for this torch.", OLD_DRIVER_ADVICE, severity=Severity.WARNING)
