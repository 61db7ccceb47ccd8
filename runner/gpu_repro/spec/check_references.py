"""Check what a spec refers to: its placeholders, and its script."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpu_repro.errors import closest, suggest
from gpu_repro.notebook.cells import BadNotebook, is_notebook, read_cells
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import BUILT_IN, fill, names_in
from gpu_repro.spec.yaml_document import Document, KeyPath


def _strings(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, key))


def check_placeholders(document: Document, cases: Sequence[Mapping[str, str]]) -> None:
    everywhere = set(BUILT_IN) | set.intersection(*map(set, cases))
    known = [*BUILT_IN, *dict.fromkeys(key for case in cases for key in case)]
    for key in ("script", "command", "args", "env", "metrics", "outputs", "environment"):
        for path, text in _strings(document.data.get(key), (key,)):
            for name in names_in(text):
                if name not in known:
                    advice = f"{suggest(name, known)} To pass the braces on, write {{{{{name}}}}}."
                    raise document.error(path, f"{{{name}}} is not a placeholder.", advice)
                if name not in everywhere:
                    lacking = next(case for case in cases if name not in case)
                    advice = "Give every combination a value for it."
                    raise document.error(path, f"{{{name}}} has no value in the case {dict(lacking)}.", advice)
    for path, text in _strings(document.data.get("setup"), ("setup",)):
        if names := names_in(text):
            advice = f"It runs once for all cases and seeds. To pass the braces on, write {{{{{names[0]}}}}}."
            raise document.error(path, "cannot use placeholders.", advice)


def _scripts_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith((".py", ".ipynb"))]
    except OSError:
        return []


def check_script(document: Document, spec: Spec) -> None:
    if not spec.is_script or spec.setup is not None:  # setup may be what writes the script
        return
    template = spec.command.words[0]
    if set(names_in(template)) & set(BUILT_IN):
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
