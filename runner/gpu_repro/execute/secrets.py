"""Keep the GitHub token out of runs, and every secret out of what we write."""

import dataclasses
import enum
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from gpu_repro.model.report import PatchReport
from gpu_repro.util.redaction import SHORTEST_SECRET, Secrets

# Some runners hand the Action's `token` input to each of its steps, as INPUT_TOKEN.
TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "INPUT_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
# Through these files a script could give orders to the later steps of the job.
RUNNER_FILES = ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
CHUNK = 1 << 22
RECORD_WORDS = ("t", "kind", "unit", "only", "digest", "shapes")  # keys of a record that hold no text of the script
# Programs go by these fields of a report or a manifest, and they never hold a user's text.
OUR_FIELDS = {"precision", "commit", "tool_version", "flags", "plan", "digest", "schedule"}

T = TypeVar("T")


def _tokens(environment: Mapping[str, str]) -> list[str]:
    return [environment[name] for name in TOKENS if len(environment.get(name, "")) >= SHORTEST_SECRET]


def without_tokens(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without GitHub's tokens, copies of them under other names, and the runner's files."""
    tokens = _tokens(environment)
    return {
        name: value
        for name, value in environment.items()
        if name not in TOKENS + RUNNER_FILES and not any(token in value for token in tokens)
    }


def forwarded(names: Iterable[str]) -> dict[str, str]:
    """Return the values of the secrets that runs get. One that is not set is left out, as in a fork's pull request."""
    allowed = without_tokens(os.environ)
    return {name: allowed[name] for name in names if name in allowed}


class Redactor(Secrets):
    """Replaces GitHub's tokens, and the values of the named variables, with `***`."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__([*_tokens(os.environ), *(os.environ.get(name, "") for name in names)])

    def everywhere(self, value: T) -> T:
        """Copy a report or a manifest, with every text in it redacted that may hold the user's."""
        if self.pattern is None or isinstance(value, enum.Enum):
            return value
        copy: Any = value
        if isinstance(value, str):
            copy = self.hide_in_text(value)
        elif isinstance(value, PatchReport):
            copy = self._redacted_patch(value)
        elif isinstance(value, tuple):
            copy = tuple.__new__(type(value), map(self.everywhere, value))  # a named tuple stays one
        elif isinstance(value, Mapping):
            copy = {self.everywhere(key): self.everywhere(item) for key, item in value.items()}
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (item.name for item in dataclasses.fields(value) if item.name not in OUR_FIELDS)
            copy = replace(value, **{name: self.everywhere(getattr(value, name)) for name in names})
        return cast(T, copy)

    def _redacted_patch(self, patch: PatchReport) -> PatchReport:
        """Keep every byte of a diff without a secret. One with a secret is marked, as it then no longer applies."""
        diff = self.hide_in_bytes(patch.diff.encode(errors="surrogateescape")).decode(errors="surrogateescape")
        caveat = self.everywhere(patch.caveat)
        return replace(patch, diff=diff, caveat=caveat, redacted=patch.redacted or diff != patch.diff)

    def copy(self, source: Path, target: Path, last: int | None = None) -> None:
        """Copy a file with secrets redacted. With `last`, copy only the whole lines among its final `last` bytes."""
        with source.open("rb") as reader, target.open("wb") as writer:
            if last is not None and source.stat().st_size > last:
                reader.seek(-last, os.SEEK_END)
                reader.readline(last)  # the cut may lie inside a secret
                writer.write(f"gpu-repro: the first {reader.tell():,} bytes are left out\n".encode())
            pending = b""
            while chunk := reader.read(CHUNK):
                data = pending + chunk
                # A secret may straddle two chunks, so the end of each waits for the next.
                cut = max(len(data) - self.longest, 0)
                matches = self.pattern.finditer(data, max(cut - self.longest, 0)) if self.pattern else ()
                cut = min([cut, *(match.start() for match in matches if match.end() > cut)])
                writer.write(self.hide_in_bytes(data[:cut]))
                pending = data[cut:]
            writer.write(self.hide_in_bytes(pending))

    def copy_record(self, source: Path, target: Path) -> None:
        """Copy a probe's record, and redact only its strings.

        A secret of four digits would turn up in its numbers too.
        """
        if self.pattern is None:
            shutil.copyfile(source, target)
            return
        with source.open("rb") as reader, target.open("wb") as writer:
            writer.writelines(self._redact_record_line(line) if self.pattern.search(line) else line for line in reader)

    def _redact_record_line(self, line: bytes) -> bytes:
        """Redact the strings in one line of JSON."""

        def redacted(value: object) -> object:
            if isinstance(value, dict):
                return {key: item if key in RECORD_WORDS else redacted(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(redacted, value))
            return self.hide_in_text(value) if isinstance(value, str) else value

        ending = b"\n" if line.endswith(b"\n") else b""  # a line that was cut short must stay so
        try:
            return json.dumps(redacted(json.loads(line))).encode() + ending
        except (ValueError, RecursionError):  # it is damaged, which the reader will say
            return self.hide_in_bytes(line)
