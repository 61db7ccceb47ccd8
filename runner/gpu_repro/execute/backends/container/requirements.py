"""What installing a project's requirements reads, and the shell lines that do it."""

import fnmatch
import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

LOCKS = ("uv.lock", "poetry.lock")
# Any of these can change what gets installed: a setup.py often reads a requirements file, for one.
PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "uv.toml", *LOCKS, "*requirements*.txt", "*.whl")
INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\"[^\"]+\"|'[^']+'|\S+)", re.MULTILINE)
TOOLS = "/tmp/gpu-repro-install/tools"
BUILT_FOR_ONE_TORCH = ("torchvision", "torchaudio")
HAS_VERSION = "import sys; from importlib.metadata import version; sys.exit(version(sys.argv[1]) != sys.argv[2])"


def effective(requirements: Path) -> Path:
    """Return the file to install from: for a pyproject.toml, the lock file beside it if there is one."""
    locks = (requirements.with_name(name) for name in LOCKS) if requirements.name == "pyproject.toml" else ()
    return next((lock for lock in locks if lock.is_file()), requirements)


def inputs(root: Path, files: Collection[str], requirements: Path) -> set[str]:
    """Return the files whose content decides the image: packaging files, and the requirements with their includes.

    Source code is not among them.
    """
    found = {name for name in files if any(fnmatch.fnmatch(os.path.basename(name), kind) for kind in PACKAGING)}
    return found | {os.path.relpath(path, root) for path in with_includes(requirements)}


def with_includes(requirements: Path) -> set[Path]:
    """Return a requirements file and all that it includes with -r and -c."""
    pending, seen = [requirements], set()
    while pending:
        path = pending.pop().resolve()
        if path not in seen and path.is_file():
            seen.add(path)
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            pending += [path.parent / name.strip("\"'") for name in INCLUDE.findall(text)]
    return seen


def top_packages(files: Collection[str]) -> list[str]:
    """Return the project's top-level packages. An editable install lists them, so a new one needs a new image."""
    packages = {os.path.dirname(name) for name in files if os.path.basename(name) == "__init__.py"}
    return sorted(package for package in packages if os.path.dirname(package) not in packages)


def install_lines(python: str, requirements: str, torch_pin: str | None) -> list[str]:
    """Return the shell lines that install from `requirements`, which is the file's path in the container.

    The lines start in `workdir`, as the user would.
    """
    folder, name = os.path.split(requirements)
    python, pip = shlex.quote(python), f"{shlex.quote(python)} -m pip install"
    lines = [f"{python} -m pip --version >/dev/null 2>&1 || {python} -m ensurepip"]
    constraint = ""
    if torch_pin:  # so that pip looks for a way to keep it. What ends up installed is checked afterwards.
        exact = torch_pin if re.search(r"[a-z+]", torch_pin) else f"{torch_pin}.*"
        lines.append(f'echo {shlex.quote(f"torch=={exact}")} >"$HOME/pins.txt"')
        constraint = ' --constraint "$HOME/pins.txt"'
    if name in (*LOCKS, "pyproject.toml"):
        lines.append(f"cd {shlex.quote(folder)}")
    if name == "uv.lock":
        return [
            *lines,
            f"{pip} --target {TOOLS} uv",
            f"export UV_PROJECT_ENVIRONMENT=\"$({python} -c 'import sys; print(sys.prefix)')\"",
            f"{TOOLS}/bin/uv sync --frozen --inexact --compile-bytecode --no-cache --python {python}",
        ]
    if name == "poetry.lock":
        return [
            *lines,
            f"{pip} --target {TOOLS} poetry poetry-plugin-export",
            f'PYTHONPATH={TOOLS} {python} -m poetry export --without-hashes --output "$HOME/locked.txt"',
            f'{pip}{constraint} --requirement "$HOME/locked.txt"',
            f"grep -Eq '^package-mode *= *false' pyproject.toml || {pip} --no-deps --editable .",
        ]
    what = "--editable ." if name == "pyproject.toml" else f"--requirement {shlex.quote(requirements)}"
    return [*lines, f"{pip}{constraint} {what}"]


def leftover_lines(python: str, before: Mapping[str, str]) -> list[str]:
    """Return the shell lines that remove the image's torchvision if another torch has broken it.

    Installers keep it when they replace torch, and Transformers and Lightning import it whenever it is there.
    `before` has the version of each of the image's packages.
    """
    if "torch" not in before:
        return []

    def is_unchanged(name: str) -> str:
        return f"{shlex.join([python, '-c', HAS_VERSION, name, before[name]])} 2>/dev/null"

    python_word = shlex.quote(python)
    return [
        f"if ! {is_unchanged('torch')} && {is_unchanged(name)} && ! {python_word} -c 'import {name}' 2>/dev/null; "
        f"then {python_word} -m pip uninstall --yes {name}; fi"
        for name in BUILT_FOR_ONE_TORCH
        if name in before
    ]
