"""`{seed}`, `{out}` and the matrix keys. Every other use of braces passes through."""

import re
from collections.abc import Callable, Mapping

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
# ${name} belongs to a shell or Hydra, and \N{NAME} to a regular expression.
PLACEHOLDER = re.compile(rf"\{{\{{(?P<literal>{NAME})\}}\}}|(?<!\$)(?<!\\N)\{{(?P<name>{NAME})\}}")
BUILT_IN = ("seed", "out")


def names_in(text: str) -> list[str]:
    return [match["name"] for match in PLACEHOLDER.finditer(text) if match["name"]]


def fill(text: str, values: Mapping[str, str], escape: Callable[[str, str], str] | None = None) -> str:
    """Put the values in. `escape` gets each value, and the text that comes before it."""

    def replace(match: re.Match[str]) -> str:
        if match["literal"]:
            return f"{{{match['literal']}}}"
        value = values[match["name"]]
        return escape(value, text[: match.start()]) if escape else value

    return PLACEHOLDER.sub(replace, text)
