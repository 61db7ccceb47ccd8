"""Find, check and fill placeholders: `{seed}`, `{out}` and the matrix keys. Other uses of braces pass through."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpu_repro.errors import suggest
from gpu_repro.spec.yaml_document import Document, KeyPath

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
# ${name} belongs to a shell or Hydra, and \N{NAME} to a regular expression.
PLACEHOLDER = re.compile(rf"\{{\{{(?P<literal>{NAME})\}}\}}|(?<!\$)(?<!\\N)\{{(?P<name>{NAME})\}}")
BUILT_IN = ("seed", "out")
KEYS_WITH_PLACEHOLDERS = ("script", "command", "args", "env", "metrics", "outputs", "environment", "resume")
CHECKPOINT = "checkpoint"  # only in `resume.args`


def names_in(text: str) -> list[str]:
    """Return the names of the placeholders in `text`."""
    return [match["name"] for match in PLACEHOLDER.finditer(text) if match["name"]]


def fill(text: str, values: Mapping[str, str], escape: Callable[[str, str], str] | None = None) -> str:
    """Replace each placeholder with its value. `escape` gets each value, and the text that comes before it."""

    def replace(match: re.Match[str]) -> str:
        if match["literal"]:
            return f"{{{match['literal']}}}"
        value = values[match["name"]]
        return escape(value, text[: match.start()]) if escape else value

    return PLACEHOLDER.sub(replace, text)


def check_placeholders(document: Document, cases: Sequence[Mapping[str, str]]) -> None:
    """Raise a UserError for a placeholder that is unknown, lacks a value in some case, or is used in `setup`."""
    known = [*BUILT_IN, *dict.fromkeys(key for case in cases for key in case)]
    in_every_case = set(BUILT_IN) | set.intersection(*map(set, cases))
    for key in KEYS_WITH_PLACEHOLDERS:
        for path, name in _placeholders_under(document.data.get(key), (key,)):
            if name == CHECKPOINT and path[:2] == ("resume", "args"):
                continue
            if name not in known:
                advice = f"{suggest(name, known)} {_escaping_advice(name)}"
                raise document.error(path, f"{{{name}}} is not a placeholder.", advice)
            if name not in in_every_case:
                lacking = next(case for case in cases if name not in case)
                advice = "Give every combination a value for it."
                raise document.error(path, f"{{{name}}} has no value in the case {dict(lacking)}.", advice)
    for path, name in _placeholders_under(document.data.get("setup"), ("setup",)):
        advice = f"It runs once for all cases and seeds. {_escaping_advice(name)}"
        raise document.error(path, "cannot use placeholders.", advice)


def _placeholders_under(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and the name of each placeholder in a value of the spec, at any depth."""
    if isinstance(value, str):
        for name in names_in(value):
            yield path, name
    elif isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in entries:
            yield from _placeholders_under(item, (*path, key))


def _escaping_advice(name: str) -> str:
    return "To pass the braces on, write {{" + name + "}}."
