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
from gpu_repro.gpu.cuda_sets import CUDA_SETS, first_that_runs
from gpu_repro.gpu.devices import Gpu, all_gpus, driver_version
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
    """Ask NVML for the GPUs and the driver's version, and say which of our images runs on the first GPU."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        advice = "Start the container with --gpus all." if INSIDE in os.environ else "Install NVIDIA's driver."
        return [Item("GPU", False, "None can be seen without a driver."), Item("driver", False, f"{error}. {advice}")]
    gpus, driver = all_gpus(), driver_version()
    found = first_that_runs(CUDA_SETS, gpus[:1], driver)
    if isinstance(found, str):
        verdict = f"and none of our images runs here: {found}. Use an image or a torch of your own."
    else:
        verdict = f"which runs our CUDA {found.cuda} image."
    return [
        Item("GPU", bool(gpus), ", ".join(map(_describe, gpus)) or "The driver finds none."),
        Item("driver", not isinstance(found, str), f"{driver}, {verdict}" if gpus else str(driver)),
    ]


def _describe(gpu: Gpu) -> str:
    return f"{gpu.index}: {gpu.name}{' (split by MIG: give --gpus the UUID of an instance)' * gpu.has_mig}"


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
    try:
        engine.require_gpu_support()
    except UserError as error:
        yield Item("NVIDIA runtime", False, f"{error.cause} {error.advice}")
        return
    cdi = [file for folder in ("/etc/cdi", "/var/run/cdi") for file in Path(folder).glob("nvidia*")]
    ways = {
        "the nvidia runtime": not engine.is_podman and "nvidia" in (engine.info.get("Runtimes") or ()),
        "the toolkit's hook": not engine.is_podman and shutil.which("nvidia-container-runtime-hook") is not None,
        "CDI": bool(cdi),
    }
    found = ", ".join(way for way, present in ways.items() if present)
    next_step = "run `nvidia-ctk cdi generate`" if engine.is_podman else "restart the engine"
    yield Item("NVIDIA runtime", bool(found), found or f"Install the NVIDIA Container Toolkit and {next_step}.")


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
