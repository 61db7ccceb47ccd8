"""Write a spec and a workflow. A file that exists is left alone."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from gpu_repro.cli.init.detect import Guess, guess_project
from gpu_repro.errors import UserError
from gpu_repro.spec.load import DEFAULT_SPEC, find_spec
from gpu_repro.util.git import git

WORKFLOW = Path(".github/workflows/gpu-repro.yml")
OUTPUT_OPTION = re.compile(r"--(out(put)?|save|log|exp)[-_]?(dir|folder)")
PLACEHOLDER = "OWNER/"  # in workflow.yml, until the Action has a home


def init_project(folder: Path) -> Iterator[str]:
    """Yields what to tell the user."""
    root = Path(git(folder, "rev-parse", "--show-toplevel") or folder)
    guess, spec = guess_project(folder), find_spec(folder)
    workflow = Path(__file__).with_name("workflow.yml").read_text(encoding="utf-8")
    if (place := spec.relative_to(root)) != DEFAULT_SPEC:
        workflow += f"        with:\n          spec: {_scalar(str(place))}\n"
    for path, text in ((spec, _spec_text(guess)), (root / WORKFLOW, workflow)):
        if not _create(path, text):
            yield f"Kept {os.path.relpath(path)}, which exists."
            continue
        yield f"Wrote {os.path.relpath(path)}."
        if path == spec:
            yield (
                f"  It checks {guess.script}." if guess.script else "  No training script was found: fill in `script`."
            )
            if missing := [name for name in guess.required if not OUTPUT_OPTION.fullmatch(name)]:
                yield f"  The script also needs {', '.join(missing)}: give their values under `args`."
        elif PLACEHOLDER in text:
            yield "  Replace OWNER with the account that hosts gpu-repro, and `runs-on` with your runner's labels."
    yield "Next: `gpu-repro plan`, then `gpu-repro check --backend local` to try it with your own Python."


def _create(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}.", "Run this in a folder that you can write to."
        ) from None
    return True


def _scalar(text: str) -> str:
    return yaml.safe_dump([text], default_flow_style=True, width=1 << 20).strip()[1:-1]


def _spec_text(guess: Guess) -> str:
    def unless(found: object) -> str:
        return "" if found else "# "

    args = [f"{guess.seed_option} {{seed}}"] if guess.seed_option else []
    args += [f"{name} {{out}}" for name in guess.required if OUTPUT_OPTION.fullmatch(name)]
    indent = "  " if guess.requirements else "#   "
    return f"""\
# What `gpu-repro check` runs. `gpu-repro plan` validates this file.
version: 1

# For torchrun, accelerate or a shell script, use `command:` instead.
script: {_scalar(guess.script or "train.py")}

# {{seed}} is the run's seed, and {{out}} an empty folder of its own.
{unless(args)}args: {" ".join(args) or "--seed {seed}"}
# Several seeds show how a gap between runs compares with a change of seed.
# seeds: [1, 2, 3]

# Stop the script after this many optimizer steps. Remove it to compare whole runs.
steps: 200

# Folders that the runs share instead of copying. They must not change.
# data: [{", ".join(guess.data) or "data"}]

# The loss is always compared. For other numbers, say where the script prints or writes them.
# metrics:
#   accuracy: {{pattern: 'accuracy: (\\S+)'}}

# With this section the runs start in a container. `--backend local` uses your own Python instead.
{unless(guess.requirements)}environment:
{indent}requirements: {guess.requirements or "requirements.txt"}
{indent}# {"dockerfile: Dockerfile" if guess.has_dockerfile else "image: my/image:tag"}   # in place of our image
{indent}# torch: 2.13.0   # any other version is then an error
"""
