"""Describe this process: the hardware, libraries and flags that it really uses, and its role in the run."""

import ctypes
import os
import platform
import re
import sys
import threading
import zlib

import torch

from .. import torch_compat
from ..patching import Function
from ..protocol.record import Role
from ..protocol.settings import BENCHMARK, CUDNN_DETERMINISTIC, FILL, STRICT
from ..user_code import POOLS, calling_modules


def loaded_versions(gpu: int | None) -> dict[str, str]:
    """Return the device's name and the versions of Python, torch and the CUDA libraries that are loaded."""
    found = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if gpu is None:
        return {**found, "device": "CPU"}
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        libraries = sorted({line[line.find("/") :].strip() for line in maps if "/libcu" in line})
    versions = {
        "device": torch.cuda.get_device_name(gpu),
        "driver": _driver(libraries),
        "cuda": _cuda(libraries) or torch.version.cuda,
        "cudnn": _property_version(libraries, "libcudnn.so", "cudnnGetProperty"),
        "cublas": _property_version(libraries, "libcublas.so", "cublasGetProperty"),
    }
    return found | {name: version for name, version in versions.items() if version}


def _open(libraries: list[str], name: str) -> ctypes.CDLL | None:
    """Open the loaded library whose file name starts with `name`, if there is one."""
    paths = [path for path in libraries if os.path.basename(path).startswith(name) and os.path.exists(path)]
    return ctypes.CDLL(paths[0]) if paths else None


def _driver(libraries: list[str]) -> str | None:
    """Read the driver's version from the file name of libcuda, or else from /proc."""
    matches = (re.search(r"libcuda\.so\.(\d+\.[\d.]+)$", path) for path in libraries)
    if match := next(filter(None, matches), None):
        return match[1]
    try:
        with open("/proc/driver/nvidia/version", encoding="utf-8") as file:
            match = re.search(r"\d{3,}\.[\d.]+", file.read())
    except OSError:
        return None
    return match[0] if match else None


def _cuda(libraries: list[str]) -> str | None:
    """Ask the loaded CUDA runtime for its version."""
    library, number = _open(libraries, "libcudart.so"), ctypes.c_int()
    if library is None or library.cudaRuntimeGetVersion(ctypes.byref(number)):
        return None
    return f"{number.value // 1000}.{number.value % 1000 // 10}"


def _property_version(libraries: list[str], name: str, function: str) -> str | None:
    """Ask cuDNN or cuBLAS for its major, minor and patch version."""
    library, parts = _open(libraries, name), [ctypes.c_int() for _ in range(3)]
    if library is None or any(library[function](kind, ctypes.byref(part)) for kind, part in enumerate(parts)):
        return None
    return ".".join(str(part.value) for part in parts)


def flags_in_force() -> dict[str, bool | str]:
    """Read the determinism and precision switches as they are now."""
    strict = torch.are_deterministic_algorithms_enabled()
    return {
        STRICT: "warn_only" if strict and torch.is_deterministic_algorithms_warn_only_enabled() else strict,
        FILL: strict and torch_compat.get_fill(),
        BENCHMARK: torch_compat.get_cudnn_benchmark(),
        CUDNN_DETERMINISTIC: torch_compat.get_cudnn_deterministic(),
        "matmul.tf32": _uses_tf32("matmul", torch_compat.get_cublas_tf32),
        "cudnn.tf32": _uses_tf32("conv", torch_compat.get_cudnn_tf32),
    }


def _uses_tf32(op: str, old_getter: Function) -> bool:
    # The old getters raise once a script has used the newer precision settings.
    getter = torch_compat.get_fp32_precision
    return bool(getter("cuda", op) == "tf32" if getter else old_getter())


def is_child() -> bool:
    """Whether `multiprocessing` started this process."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def role(project: str, thread: threading.Thread | None) -> Role:
    """Identify this process, or one of its further threads, for the host to find its counterpart in another run."""
    rank = os.environ.get("RANK", "")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = str(torch.distributed.get_rank())
    multiprocessing = sys.modules.get("multiprocessing")
    return Role(
        rank=int(rank) if rank.isdecimal() else None,
        pooled=is_child() and not rank and any(name.endswith(POOLS) for name in calling_modules()),
        thread=thread is not None,
        background=thread is not None and thread.daemon,
        child=multiprocessing.current_process()._identity if multiprocessing else (),
        # Hashed, because arguments may hold secrets.
        command=zlib.crc32(" ".join(sys.argv).replace(os.path.dirname(project), "").encode(errors="replace")),
    )
