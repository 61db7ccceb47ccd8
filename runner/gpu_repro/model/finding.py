"""What a check tells the user besides its verdict: findings about the script, and problems with the check itself."""

import json
from dataclasses import dataclass, replace

from gpu_repro.model.enums import Severity
from gpu_repro.probe.protocol import StrEnum
from gpu_repro.probe.protocol.settings import LibraryFrame, Site


@dataclass(frozen=True)
class Problem:
    """Something that kept us from judging the runs, or that limits what the verdict means."""

    message: str
    advice: str = ""
    log: str = ""
    severity: Severity = Severity.ERROR


class Language(StrEnum):
    """What the lines of a fix are written in."""

    PYTHON = "python"
    SHELL = "sh"
    YAML = "yaml"


@dataclass(frozen=True)
class Fix:
    """What to do about a finding: advice in words, and perhaps lines to paste."""

    advice: str
    lines: tuple[str, ...] = ()
    confirmed_by: int = 0  # identical runs with the change
    language: Language | None = None  # of `lines`. Reports of version 1.0.0 do not say.
    in_patch: bool = False  # the case's patch makes this change

    @staticmethod
    def python(advice: str, *lines: str) -> "Fix":
        return Fix(advice, lines, language=Language.PYTHON)

    @staticmethod
    def ignore(advice: str, name: str) -> "Fix":
        """An entry for the spec's `ignore` that excuses this name."""
        entry = f"  - {{name: {json.dumps(name, ensure_ascii=False)}, reason: it is no result}}"
        return Fix(advice, ("ignore:", entry), language=Language.YAML)

    @staticmethod
    def shell(advice: str, *lines: str) -> "Fix":
        return Fix(advice, lines, language=Language.SHELL)


@dataclass(frozen=True)
class Finding:
    """One thing that we found out about the script, with its line if it has one."""

    code: str  # a `Code`, unless a later release wrote the report
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    source: str | None = None
    op: str | None = None
    module: str | None = None
    evidence: tuple[str, ...] = ()
    fix: Fix | None = None
    allowed: str | None = None  # the reason that the spec's `allow` gives
    library: LibraryFrame | None = None  # where it happened, if that is in a library that the user's line calls
    test: str | None = None  # under pytest
    state: str | None = None  # what a resumed run lost

    @property
    def site(self) -> Site | None:
        return None if self.file is None or self.line is None else Site(self.file, self.line)

    def at(self, site: Site | None) -> "Finding":
        """The same finding at this line of the user's code, or at none."""
        return replace(self, file=site.file if site else None, line=site.line if site else None)
