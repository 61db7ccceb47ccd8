"""A script that writes what an image has installed, as JSON, to the file in argv[1].

The image's own Python runs it, and that may be old.
"""

import ctypes
import json
import os
import re
import sys
from importlib import metadata
from urllib.parse import unquote, urlparse


def driver_cuda() -> "str | None":
    """Return the newest CUDA version that the driver supports, or None without a driver."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed or not version.value else f"{version.value // 1000}.{version.value % 1000 // 10}"


def torch_cuda() -> "str | None":
    """Return the CUDA version that torch was built for. It is read from a file, as importing torch takes seconds."""
    for folder in sys.path:
        path = os.path.join(folder, "torch", "version.py")
        if os.path.isfile(path):
            with open(path, encoding="utf-8") as file:
                match = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", file.read(), re.MULTILINE)
            return match[1] if match else None
    return None


def main() -> None:
    packages, copied = {}, []
    for package in reversed(list(metadata.distributions())):  # the first on sys.path wins
        packages[re.sub(r"[-_.]+", "-", package.metadata["Name"] or "unnamed").lower()] = package.version
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("url", "").startswith("file:") and not origin.get("dir_info", {}).get("editable"):
            copied.append(unquote(urlparse(origin["url"]).path))
    found = {
        "python": sys.executable,
        "python_version": sys.version_info[:3],
        "packages": packages,
        "copied": copied,
        "torch_cuda": torch_cuda(),
        "driver_cuda": driver_cuda(),
    }
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(found, file)


if __name__ == "__main__":
    main()
