"""Commands as users type them: a list of words, a line to split, or a line that needs a shell."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from gpu_repro.spec.placeholders import fill

ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*" """, re.DOTALL | re.VERBOSE)
# ${a.b} is left out: it is far more often Hydra's than the shell's.
NEEDS_SHELL = re.compile(r"[|&;<>`\n]|\$\(")
VARIABLE = re.compile(r"\$[A-Za-z_]")
JSON_VALUE = re.compile(r"""(?<!\S)[^\s'"{]*\{\s*"[^\n']*?\}+(?!\S)""")


@dataclass(frozen=True)
class Command:
    """A command to run: either `words`, or a `shell` line. Both may still hold placeholders."""

    words: tuple[str, ...] = ()
    shell: str | None = None
    env: tuple[tuple[str, str], ...] = ()  # the NAME=value assignments that came before the words

    def with_args(self, args: tuple[str, ...]) -> "Command":
        """Return this command with more arguments at its end."""
        if self.shell is None:
            return Command(self.words + args, env=self.env)
        return Command(shell=" ".join([self.shell, *map(shlex.quote, args)]))

    def argv(self, values: Mapping[str, str]) -> tuple[str, ...]:
        """Return the argument list to execute, with the placeholders filled from `values`."""
        if self.shell is not None:
            return ("sh", "-ec", fill(self.shell, values, _quote_for_shell))
        arguments = []
        for word in self.words:
            filled = fill(word, values)
            # A placeholder that stands alone and is empty adds no argument: `flag: ["", --amp]`.
            if filled or not word:
                arguments.append(filled)
        return tuple(arguments)


def split_words(line: str) -> tuple[str, ...]:
    """Split as a shell would, but keep unquoted JSON whole. Raises ValueError on an open quote."""
    line = line.replace("\\\n", " ")
    quoted = [match.span() for match in QUOTED.finditer(line)]

    def quote_json(match: re.Match[str]) -> str:
        inside = any(start < match.start() < end for start, end in quoted)
        return match[0] if inside else shlex.quote(match[0])

    return tuple(shlex.split(JSON_VALUE.sub(quote_json, line)))


def parse_command(line: str) -> Command:
    """Split a line into words, or keep it for a shell if it uses shell syntax. Raises ValueError."""
    line = line.replace("\\\n", " ").strip()
    words = list(split_words(line))
    unquoted = QUOTED.sub("", line)
    unquoted_or_double_quoted = QUOTED.sub(lambda match: match[0] if match[0].startswith('"') else "", line)
    if NEEDS_SHELL.search(unquoted) or VARIABLE.search(unquoted_or_double_quoted):
        return Command(shell=line)
    # Setting these ourselves keeps `PYTHONPATH=src python train.py` from hiding the probe.
    env = []
    while words and (match := ASSIGNMENT.fullmatch(words[0])):
        env.append((match[1], match[2]))
        del words[0]
    if not words:
        raise ValueError("no program is named")
    return Command(tuple(words), env=tuple(env))


def _quote_for_shell(value: str, before: str) -> str:
    """Escape a value so that a shell takes it literally, inside whichever quote the text `before` it leaves open."""
    open_quote = re.search("['\"]", QUOTED.sub("", before))
    if open_quote is None:
        return shlex.quote(value) if value else ""
    if open_quote[0] == "'":
        return value.replace("'", "'\\''")
    return re.sub(r'([\\"$`])', r"\\\1", value)
