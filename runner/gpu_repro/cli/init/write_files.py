"""Write a spec and a workflow. A spec that exists is left alone, and a workflow only gains the new spec."""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import yaml

from gpu_repro.cli.init.detect import Guess, guess_project
from gpu_repro.cli.init.extend_workflow import named_specs, spec_input, with_spec_input
from gpu_repro.errors import UserError
from gpu_repro.spec.commands import Command, parse_command
from gpu_repro.spec.load import DEFAULT_SPEC, Overrides, find_spec, load_spec, name_in
from gpu_repro.spec.placeholders import names_in
from gpu_repro.util.git import git

WORKFLOW = Path(".github/workflows/gpu-repro.yml")
OUTPUT_OPTION = re.compile(r"--(out(put)?|save|log|exp)[-_]?(dir|folder)")
PLAIN_WORD = re.compile(r"[\w@%+=:,./{}-]+")
PLACEHOLDERS = "# {seed} is the run's seed, and {out} an empty folder of its own."
OWNER_PLACEHOLDER = "OWNER/"  # in workflow.yml, until the Action has a home


def init_project(folder: Path, command: Sequence[str] = ()) -> Iterator[str]:
    """Write the spec in `folder` and the workflow in its repository, and yield the lines to tell the user."""
    root = Path(git(folder, "rev-parse", "--show-toplevel") or folder)
    guess, spec, workflow = guess_project(folder), find_spec(folder), root / WORKFLOW
    if command:
        load_spec(None, Overrides(tuple(command)))  # it raises for a misspelt placeholder
        if os.path.lexists(spec):
            raise UserError(f"{spec.name} exists, so the command was not written.", "Edit its `command`, or remove it.")
    existing = _text_of(workflow)
    listed = spec_input(existing)
    name = _free_name(folder, root, named_specs(listed or [], root))
    text = _spec_text(guess, command, name, folder.relative_to(root))
    notes = _command_notes(command) if command else _spec_notes(guess)
    yield from _write(spec, text, [*notes, *_data_notes(guess)])
    if os.path.lexists(workflow):
        yield _extend(workflow, existing, listed, spec, root)
    else:
        text = _workflow_text(spec.relative_to(root))
        yield from _write(workflow, text, _workflow_notes(text))
    yield "Next: `gpu-repro plan`, then `gpu-repro check --backend local` to try it with your own Python."


def _text_of(path: Path) -> str:
    """Return a file's text with its own line breaks, or nothing if it cannot be read."""
    try:
        return path.read_bytes().decode()
    except (OSError, UnicodeError):
        return ""


def _free_name(folder: Path, root: Path, others: list[Path]) -> str | None:
    """Name a spec after its folder, unlike the others in the check. A repository's only spec needs no name."""
    if folder == root and not others:
        return None
    taken = set(map(name_in, others))
    numbered = (f"{folder.name}-{number}" for number in itertools.count(2))
    names = itertools.chain([folder.name, "-".join(folder.relative_to(root).parts)], numbered)
    return next(name for name in names if name and name not in taken)


def _extend(workflow: Path, text: str, listed: list[str] | None, spec: Path, root: Path) -> str:
    """Add a spec to the workflow's check, and return the line that says what was done."""
    shown, entry = os.path.relpath(workflow), str(spec.relative_to(root))
    others = named_specs(listed or [], root)
    if spec.resolve() in others:
        return f"Kept {shown}, which already checks this spec."
    is_unused_default = listed == [str(DEFAULT_SPEC)] and not others
    extended = listed and with_spec_input(text, [entry] if is_unused_default else [*listed, entry])
    if not extended:
        return f"Kept {shown}, which exists. To check this spec, add {entry} on a line of the Action's `spec` input."
    try:
        workflow.write_bytes(extended.encode())
    except OSError as error:
        raise UserError(f"Cannot write {shown}: {error.strerror}.", f"Add {entry} to its `spec` by hand.") from None
    return f"Added {entry} to the check in {shown}."


def _command_notes(command: Sequence[str]) -> Iterator[str]:
    yield f"It checks: {shlex.join(command)}"
    if not any("seed" in names_in(word) for word in command):
        yield "To check several seeds, put {seed} where the command takes its seed."


def _spec_notes(guess: Guess) -> Iterator[str]:
    """Yield what the user should check or fill in, in a new spec."""
    if module := _module_of(guess):
        yield f"It checks `python -m {module}`. That is a guess: give it the `args` that start the training."
    elif guess.script:
        yield f"It checks {guess.script}. That is a guess: if another file starts the training, change `script`."
    else:
        yield "No training script was found: fill in `script`."
    if missing := [name for name in guess.required if not OUTPUT_OPTION.fullmatch(name)]:
        yield f"The script also needs {', '.join(missing)}: give their values under `args`."


def _data_notes(guess: Guess) -> Iterator[str]:
    if guess.ignored_data:
        yield (
            f"git ignores files in {' and '.join(guess.ignored_data)}, so CI will not have them. "
            "Fetch them in `setup`, or keep them on the runner and list that folder under `data`."
        )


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
    if spec == DEFAULT_SPEC:
        return text
    inputs = f"        with:\n          spec: {_yaml_scalar(str(spec))}\n"
    return re.sub(r"/gpu-repro@.*\n", lambda uses: uses[0] + inputs, text)


def _comment_unless(found: object) -> str:
    return "" if found else "# "


def _module_of(guess: Guess) -> str | None:
    """The package to run with `-m`, if the script is its `__main__.py`. Run as a file, that could not import it."""
    *packages, name = Path(guess.script or "train.py").parts
    is_package = name == "__main__.py" and packages and all(map(str.isidentifier, packages))
    return ".".join(packages).removeprefix("src.") if is_package else None


def _script_lines(guess: Guess) -> str:
    option = guess.seed_option
    args = [f"{option}{'' if option.endswith('=') else ' '}{{seed}}"] if option else []
    args += [f"{name} {{out}}" for name in guess.required if OUTPUT_OPTION.fullmatch(name)]
    script = _yaml_scalar(guess.script or "train.py")
    start = f"# For torchrun, accelerate or a shell script, use `command:` instead.\nscript: {script}"
    if module := _module_of(guess):
        start = f"command: python -m {module}"
    return f"""\
{start}

{PLACEHOLDERS}
{_comment_unless(args)}args: {" ".join(args) or "--seed {seed}"}"""


def _command_lines(command: Sequence[str]) -> str:
    """Write a command as one line, or as a list of words if a line would be read differently."""
    line = " ".join(word if PLAIN_WORD.fullmatch(word) else shlex.quote(word) for word in command)
    try:
        is_same = parse_command(line) == Command(tuple(command))
    except ValueError:
        is_same = False
    value = line if is_same else list(command)
    return f"{PLACEHOLDERS}\n{yaml.safe_dump({'command': value}, width=1 << 20).rstrip()}"


def _project_lines(name: str | None, place: Path) -> str:
    """Write what a spec needs as one of several in a repository."""
    lines = f"name: {_yaml_scalar(name)}\n" if name else ""
    if place.parts:
        lines += "\n# Skip this spec on a pull request that changes none of these. Add the code that it shares.\n"
        lines += f"# paths: [{_yaml_scalar(f'{place}/')}]\n"
    return lines


def _spec_text(guess: Guess, command: Sequence[str], name: str | None, place: Path) -> str:
    """Return a commented spec, in which what was not found is left as an example."""
    indent = "  " if guess.requirements else "#   "
    return f"""\
# What `gpu-repro check` runs. `gpu-repro plan` validates this file.
version: 1
{_project_lines(name, place)}
{_command_lines(command) if command else _script_lines(guess)}
# Several seeds show how a gap between runs compares with a change of seed.
# seeds: [1, 2, 3]

# Stop the script after this many optimizer steps. Remove it to compare whole runs.
steps: 200

# The Action asks for a GPU, unless the spec says otherwise.
# device: cpu

# Folders that the runs share instead of copying. They must not change.
# data: [{", ".join(guess.data) or "data"}]

# The loss is always compared. For other numbers, say where the script prints or writes them.
# metrics:
#   accuracy: {{pattern: 'accuracy: (\\S+)'}}

# Also check that a run which resumes from a checkpoint goes on as if it had never stopped.
# resume:
#   args: --resume-from {{checkpoint}}

# With this section the runs start in a container. `--backend local` uses your own Python instead.
{_comment_unless(guess.requirements)}environment:
{indent}requirements: {guess.requirements or "requirements.txt"}
{indent}# {"dockerfile: Dockerfile" if guess.has_dockerfile else "image: my/image:tag"}   # in place of our image
{indent}# torch: 2.13.0   # any other version is then an error
"""
