"""Write a spec and a workflow. A file that exists is left alone."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from gpu_repro.cli.init.detect import Guess, guess_project
from gpu_repro.errors import UserError
from gpu_repro.spec.load import DEFAULT_SPEC, find_spec
from gpu_repro.util.git import git

WORKFLOW = Path(".github/workflows/gpu-repro.yml")
OUTPUT_OPTION = re.compile(r"--(out(put)?|save|log|exp)[-_]?(dir|folder)")
OWNER_PLACEHOLDER = "OWNER/"  # in workflow.yml, until the Action has a home


def init_project(folder: Path) -> Iterator[str]:
    """Write the spec in `folder` and the workflow in its repository, and yield the lines to tell the user."""
    root = Path(git(folder, "rev-parse", "--show-toplevel") or folder)
    guess = guess_project(folder)
    spec = find_spec(folder)
    workflow = _workflow_text(spec.relative_to(root))
    yield from _write(spec, _spec_text(guess), _spec_notes(guess))
    yield from _write(root / WORKFLOW, workflow, _workflow_notes(workflow))
    yield "Next: `gpu-repro plan`, then `gpu-repro check --backend local` to try it with your own Python."


def _spec_notes(guess: Guess) -> Iterator[str]:
    """Yield what the user should check or fill in, in a new spec."""
    yield f"It checks {guess.script}." if guess.script else "No training script was found: fill in `script`."
    if missing := [name for name in guess.required if not OUTPUT_OPTION.fullmatch(name)]:
        yield f"The script also needs {', '.join(missing)}: give their values under `args`."


def _workflow_notes(workflow: str) -> Iterator[str]:
    """Yield what the user should fill in, in a new workflow."""
    if OWNER_PLACEHOLDER in workflow:
        yield "Replace OWNER with the account that hosts gpu-repro, and `runs-on` with your runner's labels."


def _write(path: Path, text: str, notes: Iterable[str]) -> list[str]:
    """Create a file unless it exists, and return the lines that say so. Only a new file gets its `notes`."""
    if os.path.lexists(path):
        return [f"Kept {os.path.relpath(path)}, which exists."]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        advice = "Run this in a folder that you can write to."
        raise UserError(f"Cannot write {path}: {error.strerror}.", advice) from None
    return [f"Wrote {os.path.relpath(path)}.", *(f"  {note}" for note in notes)]


def _yaml_scalar(text: str) -> str:
    """Return `text` as a YAML value, quoted if it needs to be."""
    return yaml.safe_dump([text], default_flow_style=True, width=1 << 20).strip()[1:-1]


def _workflow_text(spec: Path) -> str:
    """Return the workflow for a spec at this path in the repository."""
    text = Path(__file__).with_name("workflow.yml").read_text(encoding="utf-8")
    if spec != DEFAULT_SPEC:
        text += f"        with:\n          spec: {_yaml_scalar(str(spec))}\n"
    return text


def _spec_text(guess: Guess) -> str:
    """Return a commented spec, in which what was not found is left as an example."""

    def comment_unless(found: object) -> str:
        return "" if found else "# "

    args = [f"{guess.seed_option} {{seed}}"] if guess.seed_option else []
    args += [f"{name} {{out}}" for name in guess.required if OUTPUT_OPTION.fullmatch(name)]
    indent = "  " if guess.requirements else "#   "
    return f"""\
# What `gpu-repro check` runs. `gpu-repro plan` validates this file.
version: 1

# For torchrun, accelerate or a shell script, use `command:` instead.
script: {_yaml_scalar(guess.script or "train.py")}

# {{seed}} is the run's seed, and {{out}} an empty folder of its own.
{comment_unless(args)}args: {" ".join(args) or "--seed {seed}"}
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
{comment_unless(guess.requirements)}environment:
{indent}requirements: {guess.requirements or "requirements.txt"}
{indent}# {"dockerfile: Dockerfile" if guess.has_dockerfile else "image: my/image:tag"}   # in place of our image
{indent}# torch: 2.13.0   # any other version is then an error
"""
