"""Guess a project's training script and its requirements."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.execute.workspace.project_copy import ENVIRONMENT_MARKERS
from gpu_repro.notebook.cells import BadNotebook, is_notebook, read_cells

MAX_DEPTH, MAX_FILES, MAX_BYTES = 3, 2000, 1 << 20
SKIPPED = {"node_modules", "site-packages", "test", "tests", "docs", "build", "__pycache__"}
TRAINS = re.compile(r"\.backward\(|\.fit\(|\bTrainer\(|\.train\(\)|\bjax\.(value_and_)?grad\(|\bGradientTape\(")
SEED_OPTION = re.compile(r"""["'](--?(?:(?:random|manual|rng|global)[-_]?)?seed)["']""", re.IGNORECASE)
REQUIREMENTS = ("uv.lock", "poetry.lock", "requirements.txt")


@dataclass(frozen=True)
class Guess:
    script: str | None
    seed_option: str | None
    requirements: str | None
    has_dockerfile: bool
    data: tuple[str, ...]
    required: tuple[str, ...]  # the script's other options that have no default


def guess_project(folder: Path) -> Guess:
    scored = [(_score(path.relative_to(folder), _text(path)), path) for path in _python_files(folder)]
    score, script = max(scored, key=lambda pair: pair[0], default=(0, folder))
    text = _text(script) if score > 0 else ""
    option = SEED_OPTION.search(text)
    requirements = next((name for name in REQUIREMENTS if (folder / name).is_file()), None)
    if requirements is None and re.search(r"^\[project\]", _text(folder / "pyproject.toml"), re.MULTILINE):
        requirements = "pyproject.toml"
    return Guess(
        script=str(script.relative_to(folder)) if score > 0 else None,
        seed_option=option[1] if option else None,
        requirements=requirements,
        has_dockerfile=(folder / "Dockerfile").is_file(),
        data=tuple(name for name in ("data", "datasets") if (folder / name).is_dir()),
        required=tuple(name for name in _required_options(text) if not option or name != option[1]),
    )


def _required_options(text: str) -> Iterator[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError):
        return
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [str(arg.value) for arg in call.args if isinstance(arg, ast.Constant)]
        is_required = any(ast.unparse(keyword) == "required=True" for keyword in call.keywords)
        if is_required and (options := [name for name in names if re.fullmatch(r"--?[\w.-]+", name)]):
            yield max(options, key=len)


def _python_files(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        if set(ENVIRONMENT_MARKERS) & {*folders, *names} or len(Path(parent).relative_to(folder).parts) > MAX_DEPTH:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name not in SKIPPED and not name.startswith("."))
        for name in sorted(name for name in names if name.endswith((".py", ".ipynb"))):
            if (count := count + 1) > MAX_FILES:
                return
            yield Path(parent, name)


def _text(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    if is_notebook(path.name):
        try:
            return "\n".join(line for cell in read_cells(str(path)) for line in cell.lines)
        except BadNotebook:
            return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_BYTES)


def _score(path: Path, text: str) -> float:
    named = bool(re.search(r"train(?!er)|finetune|fine_tune", path.stem))
    trains = bool(TRAINS.search(text))
    if not (named or trains) or path.stem.startswith(("test_", "__init__")):
        return 0
    score = 3 * (path.stem == "train") + 2 * named + 2 * trains + 2 * ("__main__" in text) + 1 / len(path.parts)
    return score / 4 if is_notebook(path.name) else score  # beside a script, a notebook is usually a demonstration
