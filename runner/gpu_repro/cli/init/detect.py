"""Guess a project's training script and its requirements."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.execute.workspace.project_copy import ENVIRONMENT_MARKERS
from gpu_repro.notebook.cells import BadNotebook, is_notebook, read_cells
from gpu_repro.patch.syntax import parse
from gpu_repro.util.git import git

MAX_DEPTH = 3
MAX_FILES = 2000
MAX_BYTES = 1 << 20  # read from each file
SKIPPED_FOLDERS = {"node_modules", "site-packages", "test", "tests", "docs", "build", "__pycache__"}
TRAINING_CALL = re.compile(r"\.backward\(|\.fit\(|\bTrainer\(|\.train\(\)|\bjax\.(value_and_)?grad\(|\bGradientTape\(")
SEED_OPTION = re.compile(r"""["'](--?(?:(?:random|manual|rng|global)[-_]?)?seed)["']""", re.IGNORECASE)
SEED_KEY = r"(?:(?:random|manual|rng|global)_)?seed"
HYDRA_SEED = re.compile(rf"(?<![\w.])(?:cfg|config|conf)\.((?:\w+\.)*{SEED_KEY})\b(?!\()")
NO_SCRIPT = re.compile(r"__init__|setup|conftest|noxfile|test_.*")
ENTRY_NAME = re.compile(r"main|train|run")
REQUIREMENTS_FILES = ("uv.lock", "poetry.lock", "requirements.txt")


@dataclass(frozen=True)
class Guess:
    """What `init` found in a project. Paths are relative to its folder."""

    script: str | None
    seed_option: str | None  # such as --seed, or Hydra's seed=
    requirements: str | None
    has_dockerfile: bool
    data: tuple[str, ...]
    ignored_data: tuple[str, ...]  # those that git ignores, and that a checkout in CI therefore lacks
    required: tuple[str, ...]  # the script's other options that have no default


def guess_project(folder: Path) -> Guess:
    """Look through a project for what its spec should say, without running any of its code."""
    script = _training_script(folder)
    code = _source_code(script) if script else ""
    seed_match = SEED_OPTION.search(code)
    seed_option = seed_match[1] if seed_match else None
    if script and "hydra.main" in code:  # which refuses every option but its own
        seed_option = _hydra_seed(script, code)
    data = tuple(name for name in ("data", "datasets") if (folder / name).is_dir())
    return Guess(
        script=str(script.relative_to(folder)) if script else None,
        seed_option=seed_option,
        requirements=_requirements_file(folder),
        has_dockerfile=(folder / "Dockerfile").is_file(),
        data=data,
        ignored_data=tuple(name for name in data if _has_ignored_data(folder, name)),
        required=tuple(name for name in _required_options(code) if name != seed_option),
    )


def _training_script(folder: Path) -> Path | None:
    """Return the file that looks most like the training script. If none does, a lone script is taken for it."""
    files = list(_python_files(folder))
    scores = {path: _score(path.relative_to(folder), _source_code(path)) for path in files}
    if candidates := [path for path, score in scores.items() if score > 0]:
        return _entry_point(max(candidates, key=lambda path: scores[path]), files)
    scripts = [path for path in files if not NO_SCRIPT.fullmatch(path.stem)]
    if len(scripts) > 1:
        scripts = [path for path in scripts if "__main__" in _source_code(path)]
    return scripts[0] if len(scripts) == 1 else None


def _entry_point(trainer: Path, files: list[Path]) -> Path:
    """Return the script that imports a file, if the file itself only defines things. Running that would do nothing."""
    if is_notebook(trainer.name) or _runs_something(trainer):
        return trainer
    imports_it = re.compile(rf"^\s*(?:from|import) .*\b{re.escape(trainer.stem)}\b", re.MULTILINE)
    scripts = [path for path in files if not NO_SCRIPT.fullmatch(path.stem) and imports_it.search(_source_code(path))]
    by_preference = sorted(scripts, key=lambda path: (not ENTRY_NAME.search(path.stem), len(path.parts)))
    return next(filter(_runs_something, by_preference), trainer)


def _runs_something(path: Path) -> bool:
    """Whether a file has a main guard, a loop or a bare call at its top level."""
    code = _source_code(path)
    return "__main__" in code or any(
        isinstance(node, ast.For | ast.While | ast.With)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        for node in _parsed(code).body
    )


def _parsed(code: str) -> ast.Module:
    """Parse a file's code. What is no valid Python counts as empty."""
    try:
        return parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _hydra_seed(script: Path, code: str) -> str | None:
    """Return the override that sets a Hydra script's seed: the key that it reads, or else the one in its config."""
    if read := HYDRA_SEED.search(code):
        return f"{read[1]}="
    folder, name = (re.search(rf"""config_{key}\s*=\s*["']([^"'\0]*)["']""", code) for key in ("path", "name"))
    if name:
        config = script.parent / (folder[1] if folder else "") / f"{name[1].removesuffix('.yaml')}.yaml"
        if key := re.search(rf"^({SEED_KEY})\s*:", _source_code(config), re.MULTILINE):
            return f"{key[1]}="
    return None


def _has_ignored_data(folder: Path, name: str) -> bool:
    listing = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "--", name)
    return any("__pycache__" not in line for line in (git(folder, *listing) or "").splitlines())


def _requirements_file(folder: Path) -> str | None:
    """Return the name of the file that lists the project's dependencies, preferring a lock file."""
    for name in REQUIREMENTS_FILES:
        if (folder / name).is_file():
            return name
    has_project_table = re.search(r"^\[project\]", _source_code(folder / "pyproject.toml"), re.MULTILINE)
    return "pyproject.toml" if has_project_table else None


def _required_options(text: str) -> Iterator[str]:
    """Yield the longest name of each option that a script declares with `required=True`."""
    calls = [node for node in ast.walk(_parsed(text)) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [str(arg.value) for arg in call.args if isinstance(arg, ast.Constant)]
        is_required = any(ast.unparse(keyword) == "required=True" for keyword in call.keywords)
        if is_required and (options := [name for name in names if re.fullmatch(r"--?[\w.-]+", name)]):
            yield max(options, key=len)


def _python_files(folder: Path) -> Iterator[Path]:
    """Yield the project's scripts and notebooks in a fixed order, passing over tests and virtual environments."""
    count = 0
    for parent, folders, names in os.walk(folder):
        is_environment = set(ENVIRONMENT_MARKERS) & {*folders, *names}
        depth = len(Path(parent).relative_to(folder).parts)
        if is_environment or depth > MAX_DEPTH:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name not in SKIPPED_FOLDERS and not name.startswith("."))
        for name in sorted(name for name in names if name.endswith((".py", ".ipynb"))):
            count += 1
            if count > MAX_FILES:
                return
            yield Path(parent, name)


def _source_code(path: Path) -> str:
    """Return the text of a file, or the code of a notebook. It is empty if the file cannot be read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    if is_notebook(path.name):
        try:
            return "\n".join(line for cell in read_cells(str(path)) for line in cell.lines)
        except BadNotebook:
            return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_BYTES)


def _score(path: Path, code: str) -> float:
    """Return how much a file looks like the training script. 0 rules it out."""
    has_training_name = re.search(r"train(?!er)|finetune|fine_tune", path.stem)
    has_training_call = TRAINING_CALL.search(code)
    if not (has_training_name or has_training_call) or path.stem.startswith(("test_", "__init__")):
        return 0
    signs = [(path.stem == "train", 3), (has_training_name, 2), (has_training_call, 2), ("__main__" in code, 2)]
    score = sum(points for present, points in signs if present) + 1 / len(path.parts)  # depth breaks a tie
    return score / 4 if is_notebook(path.name) else score  # beside a script, a notebook is usually a demonstration
