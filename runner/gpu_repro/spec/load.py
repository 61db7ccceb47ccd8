"""Build a `Spec` from a file or a bare command."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from gpu_repro.errors import UserError, closest, suggest
from gpu_repro.model.codes import CODES, NEVER_ALLOWED
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.notebook.cells import BadNotebook, is_notebook, read_cells
from gpu_repro.probe.protocol.settings import Seeding
from gpu_repro.spec.commands import Command, parse_command, split_words
from gpu_repro.spec.environment import environment_for
from gpu_repro.spec.launchers import ranks_in
from gpu_repro.spec.matrix import expand_matrix, keys_that_must_agree
from gpu_repro.spec.metrics import metrics_of, tolerances_of
from gpu_repro.spec.model import LOSS, Allowance, Ignored, Resume, Spec, Tolerance
from gpu_repro.spec.placeholders import BUILT_IN, check_placeholders, fill, names_in
from gpu_repro.spec.validate import validate
from gpu_repro.spec.yaml_document import MAX_BYTES, Document, read_document
from gpu_repro.util.json_schema import load_schema
from gpu_repro.util.text_files import open_text

DEFAULT_SPEC = Path("gpu-repro.yml")
AS_WRITTEN_REPEATS = 3  # without strict mode, two runs agree by luck too often
LONGEST_BUDGET = 1e9  # seconds; JSON has no infinity
SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Overrides:
    """The options on the command line that replace, or add to, what the spec says."""

    command: tuple[str, ...] = ()
    steps: int | None = None
    seeds: tuple[int, ...] | None = None
    repeats: int | None = None
    data: tuple[str, ...] = ()
    switches: bool = False
    budget: float | None = None
    resume: bool = False


def load_spec(path: Path | None, overrides: Overrides) -> Spec:
    """Read the spec at `path`, or the default one. A command without a path needs no file."""
    if path is None and overrides.command:
        document = Document("command line", {})
    else:
        path = find_spec(path)
        document = read_document(path)
        validate(document)
    if overrides.command:
        document = _with_command(document, overrides.command)
    spec = _build_spec(document, Path(os.path.abspath(path)) if path else None)
    _check_script(document, spec)
    return replace(
        spec,
        steps=overrides.steps or spec.steps,
        seeds=overrides.seeds or spec.seeds,
        repeats=overrides.repeats or spec.repeats,
        budget=spec.budget if overrides.budget is None else overrides.budget,
        price_switches=overrides.switches or spec.price_switches,
        resume=spec.resume or (Resume() if overrides.resume else None),
        data=spec.data + tuple(_absolute(Path.cwd(), entry) for entry in overrides.data),
    )


def name_in(path: Path | None) -> str:
    """Return the name of a spec even if it is invalid, so that its error reaches the right pull-request comment."""
    try:
        name = read_document(find_spec(path)).typed.get(("name",))
    except UserError:
        name = _name_in_broken_yaml(find_spec(path))
    return name or str(_defaults(load_schema("spec"))["name"])


def _name_in_broken_yaml(path: Path) -> str | None:
    """Return the name from a file that does not parse, by parsing its `name:` line alone."""
    try:
        with open_text(path) as file:
            line = re.search(r"^name:.*", file.read(MAX_BYTES), re.MULTILINE)
        return str(yaml.load(line[0], yaml.BaseLoader)["name"]) if line else None
    except (OSError, TypeError, yaml.YAMLError):
        return None


def find_spec(path: Path | None) -> Path:
    """Return the spec that `path` means: the file itself, or the default one in that folder or the current one."""
    if path is not None and not path.is_dir():
        return path
    with_yml = (path or Path()) / DEFAULT_SPEC
    with_yaml = with_yml.with_suffix(".yaml")
    return with_yaml if with_yaml.exists() and not with_yml.exists() else with_yml


def _with_command(document: Document, words: Sequence[str]) -> Document:
    """Return the document with `words` in place of its `script`, `command` and `args`."""
    replaced = ("script", "command", "args")
    data = {key: value for key, value in document.data.items() if key not in replaced}
    return Document(
        document.name,
        data | {"command": list(words)},
        {path: line for path, line in document.lines.items() if not path or path[0] not in replaced},
        {path: text for path, text in document.typed.items() if path[0] not in replaced},
    )


def _defaults(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the default of each key that has one in a section of the schema."""
    return {key: entry["default"] for key, entry in schema["properties"].items() if "default" in entry}


def _absolute(base: Path, entry: str) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(entry)))


def _build_spec(given: Document, path: Path | None) -> Spec:
    """Build a spec from a document that fits the schema, checking what the schema cannot express."""
    schema = load_schema("spec")
    document = replace(given, data=_defaults(schema) | given.data)
    data = document.data
    spec_folder = path.parent if path else Path.cwd()
    workdir = Path(os.path.realpath(_absolute(spec_folder, document.text(("workdir",)))))
    if not os.path.isdir(workdir):
        raise document.error(("workdir",), f"{workdir} is not a folder.", "It is relative to the spec.")
    metrics = metrics_of(document)
    as_written_default = data["require"] == Mode.AS_WRITTEN and "repeats" not in given.data
    cases = tuple(expand_matrix(document))
    check_placeholders(document, cases)
    benchmark = _defaults(schema["properties"]["benchmark"]) | data["benchmark"]
    command = _run_command(document)
    return Spec(
        path=path,
        name=document.text(("name",)),
        workdir=workdir,
        setup=_command(document, "setup") if "setup" in data else None,
        command=command,
        is_script="script" in data,
        env={name: document.text(("env", name)) for name in data["env"]},
        secrets=_texts(document, "secrets"),
        data=tuple(_absolute(workdir, entry) for entry in _texts(document, "data")),
        paths=tuple(_texts(document, "paths")),
        seeds=tuple(int(seed) for seed in data["seeds"]),
        seeding=Seeding(data["seeding"]),
        repeats=AS_WRITTEN_REPEATS if as_written_default else int(data["repeats"]),
        steps=None if data["steps"] is None else int(data["steps"]),
        timeout=_timeout_seconds(document),
        budget=min(seconds_in(data["budget"]), LONGEST_BUDGET),
        device=data["device"],
        gpus_per_run=int(data["gpus_per_run"]) if path else None,
        ranks=1 if "gpus_per_run" in given.data else max(ranks_in(command, case) for case in cases),
        tolerance=tolerances_of(document, [LOSS, *(metric.name for metric in metrics)]),
        metrics=metrics,
        cases=cases,
        environments=tuple(environment_for(document, workdir, case) for case in cases),
        warmup=int(benchmark["warmup"]),
        max_cost=_fraction(benchmark.get("max_cost")),
        price_switches=benchmark["switches"],
        replacements=data["replacements"],
        base_require=Agreement(required) if (required := data["against"].get("require")) else None,
        base_max_cost=_fraction(data["against"].get("max_cost")),
        require=Mode(data["require"]),
        allow=tuple(_allowance(document, index) for index in range(len(data["allow"]))),
        ignore=tuple(_ignored(document, index) for index in range(len(data["ignore"]))),
        outputs=_texts(document, "outputs"),
        bare_tolerance=Tolerance(data["tolerance"]) if isinstance(data["tolerance"], int | float) else None,
        must_agree=keys_that_must_agree(document, _texts(document, "must_agree"), cases),
        resume=_resume(document),
    )


def _resume(document: Document) -> Resume | None:
    given = document.data["resume"]
    if isinstance(given, bool):
        return Resume() if given else None
    args = _command(document, "resume", "args").words if "args" in given else ()
    checkpoint = document.text(("resume", "checkpoint")) if "checkpoint" in given else ""
    return Resume(checkpoint, args, bitwise="require" in given)


def _fraction(percent: str | None) -> float | None:
    """Return 0.15 for "15%"."""
    return None if percent is None else float(percent.replace(",", ".").replace("%", "")) / 100


def _texts(document: Document, *path: str) -> tuple[str, ...]:
    """Return the value of a key that takes one item or a list, as a tuple of the texts that were typed."""
    value = document.value(path)
    if isinstance(value, list):
        return tuple(document.text((*path, index)) for index in range(len(value)))
    return (document.text(path),)


def _command(document: Document, *path: str) -> Command:
    """Return the value of `command`, `setup` or `args`, each of which is a line or a list of words."""
    if isinstance(document.value(path), list):
        return Command(_texts(document, *path))
    try:
        line = document.text(path)
        return Command(split_words(line)) if path[-1] == "args" else parse_command(line)
    except ValueError as error:
        advice = "Check the quotes, or give the words as a list."
        raise document.error(path, f"{str(error).lower()}.", advice) from None


def _run_command(document: Document) -> Command:
    """Return what each run starts: `script` or `command`, followed by `args`."""
    data = document.data
    if "script" in data and "command" in data:
        raise document.error(("command",), "cannot be given together with `script`.", "Keep one of them.")
    if "script" not in data and "command" not in data:
        raise document.error((), "says nothing to run.", "Add `script: train.py` or a `command`.")
    start = Command(_texts(document, "script")) if "script" in data else _command(document, "command")
    return start.with_args(_command(document, "args").words) if "args" in data else start


def seconds_in(duration: str | float) -> float:
    """Read a number of seconds, or a duration such as 1h30m."""
    if not isinstance(duration, str):
        return float(duration)
    parts = re.findall(r"([0-9.]+) *([hms])", duration.lower())
    return sum(float(amount) * SECONDS_PER_UNIT[unit] for amount, unit in parts)


def _timeout_seconds(document: Document) -> float:
    total = seconds_in(document.data["timeout"])
    if not 0 < total < math.inf:
        raise document.error(("timeout",), "must be more than 0, and finite.", "For example: 20m")
    return total


def _allowance(document: Document, index: int) -> Allowance:
    """Return one entry of `allow`, after checking that it names a finding that may be allowed."""
    path = ("allow", index)
    allowance = Allowance(**{key: document.text((*path, key)) for key in document.value(path)})
    if allowance.finding in NEVER_ALLOWED:
        advice = "It means that the result cannot be trusted. Remove this entry."
        raise document.error((*path, "finding"), f"'{allowance.finding}' cannot be allowed.", advice)
    if allowance.finding not in CODES:
        advice = suggest(allowance.finding, CODES)
        raise document.error((*path, "finding"), f"'{allowance.finding}' is not a finding.", advice)
    return allowance


def _ignored(document: Document, index: int) -> Ignored:
    return Ignored(document.text(("ignore", index, "name")), document.text(("ignore", index, "reason")))


def _check_script(document: Document, spec: Spec) -> None:
    """Raise a UserError if some case's script does not exist, or is a notebook that cannot be run."""
    if not spec.is_script or spec.setup is not None:  # setup may be what writes the script
        return
    template = spec.command.words[0]
    if set(names_in(template)) & set(BUILT_IN):  # its name is known only once a run starts
        return
    for name in dict.fromkeys(fill(template, case) for case in spec.cases):
        script = spec.workdir / name
        if not os.path.isfile(script):
            near = closest(script.name[:200], _scripts_in(script.parent))
            advice = f"Did you mean '{near}'?" if near else "It is relative to `workdir`."
            if " " in name:
                advice = "Arguments go under `args`, and a whole command line under `command`."
            raise document.error(("script",), f"there is no file '{name}' in {spec.workdir}.", advice)
        if is_notebook(name):
            try:
                read_cells(str(script))
            except BadNotebook as error:
                raise document.error(("script",), f"{name} {error.cause}", error.advice) from None


def _scripts_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith((".py", ".ipynb"))]
    except OSError:
        return []
