"""`gpu-repro doctor`: say what this machine has and lacks for a check."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pynvml

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.local import LocalLauncher
from gpu_repro.execute.backends.our_image import INSIDE
from gpu_repro.gpu.driver import OLDEST_DRIVER
from gpu_repro.model.enums import Verdict
from gpu_repro.util.text import one_line

SUMMARY = "Say what this machine has and lacks."
ASK_TORCH = "import json, torch; print(json.dumps([torch.__version__, torch.version.cuda, torch.cuda.is_available()]))"
TORCH = "torch for CUDA"
TORCH_SECONDS = 120


@dataclass(frozen=True)
class Item:
    """One line of the output: something that a check needs, and what we found."""

    name: str
    found: bool
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes no arguments."""


def run(args: argparse.Namespace) -> int:
    """Print each item and the conclusion. The exit code is 0 only if a check can run on a GPU."""
    items = nvidia_items()
    if INSIDE not in os.environ:
        items += _engine_items()
    items.append(_torch_item())
    for item in items:
        print(f"{'ok' if item.found else 'lacks':7}{item.name:16}{one_line(item.text)}")
    ready, sentence = conclusion(items)
    print(f"\n{sentence}")
    return 0 if ready else Verdict.ERROR.exit_code


def conclusion(items: list[Item]) -> tuple[bool, str]:
    """Return whether a check can run on a GPU here, and a sentence that says with which back ends."""
    has = {item.name for item in items if item.found}
    needs = {"container": {"GPU", "driver", "engine", "NVIDIA runtime"}, "local": {"GPU", TORCH}}
    if ready := [backend for backend, names in needs.items() if names <= has]:
        return True, f"Ready to check on a GPU with --backend {' or '.join(ready)}."
    return False, "Not ready to check on a GPU. A check on the CPU needs only torch or an engine."


def nvidia_items() -> list[Item]:
    """Ask NVML for the GPUs and the driver's version."""
    try:
        pynvml.nvmlInit()
        try:
            driver = pynvml.nvmlSystemGetDriverVersion()
            handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
            names = [f"{index}: {pynvml.nvmlDeviceGetName(handle)}" for index, handle in enumerate(handles)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        advice = "Start the container with --gpus all." if INSIDE in os.environ else "Install NVIDIA's driver."
        return [Item("GPU", False, "None can be seen without a driver."), Item("driver", False, f"{error}. {advice}")]
    major = int(driver.partition(".")[0])
    if major >= OLDEST_DRIVER[13]:
        verdict = "which runs our CUDA 13.0 image."
    elif major >= OLDEST_DRIVER[12]:
        verdict = "too old for our default image. Put `environment: {cuda: 12.8}` in the spec."
    else:
        verdict = f"too old for our images. Update it to {OLDEST_DRIVER[12]} or newer."
    return [
        Item("GPU", bool(names), ", ".join(names) or "The driver finds none."),
        Item("driver", major >= OLDEST_DRIVER[12], f"{driver}, {verdict}"),
    ]


def _engine_items() -> Iterator[Item]:
    """Look for a container engine, and for a way in which it can give containers a GPU."""
    from gpu_repro.execute.backends.container.engine import Engine

    try:
        engine = Engine(Path())
    except UserError as error:
        yield Item("engine", False, f"{error.cause} {error.advice}")
        yield Item("NVIDIA runtime", False, "It needs an engine.")
        return
    yield Item("engine", True, f"{'Podman' if engine.is_podman else 'Docker'} {engine.info.get('ServerVersion')}")
    cdi = [file for folder in ("/etc/cdi", "/var/run/cdi") for file in Path(folder).glob("nvidia*")]
    ways = {
        "the nvidia runtime": "nvidia" in (engine.info.get("Runtimes") or ()),
        "the toolkit's hook": not engine.is_podman and shutil.which("nvidia-container-runtime-hook") is not None,
        "CDI": bool(cdi),
    }
    found = ", ".join(way for way, present in ways.items() if present)
    yield Item("NVIDIA runtime", bool(found), found or "Install the NVIDIA Container Toolkit and restart the engine.")


def _torch_item() -> Item:
    """Ask the local back end's Python whether it has a torch that can use a GPU."""
    python = LocalLauncher().python()
    try:
        done = subprocess.run([python, "-c", ASK_TORCH], capture_output=True, timeout=TORCH_SECONDS, check=False)
        version, cuda, works = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError):
        return Item(TORCH, False, f"{python} cannot import it. Only the local back end needs it.")
    if cuda is None:
        state = "a CPU build"
    elif works:
        state = f"CUDA {cuda}"
    else:
        state = f"CUDA {cuda}, finds no GPU that it can use"
    return Item(TORCH, works, f"{version}, {state} ({python})")
