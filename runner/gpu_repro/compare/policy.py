"""A `Policy`: which differences between two runs count, and why the others do not."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpu_repro.compare.difference import Difference
from gpu_repro.model.metric_kinds import why_no_result
from gpu_repro.model.report import NotCompared
from gpu_repro.spec.model import Ignored

# What each part of the comparison yields for something that is not the same in both runs. It may drop nothing.
Evidence = Difference | NotCompared


@dataclass(frozen=True)
class Policy:
    """The rules of one comparison."""

    ignore: tuple[Ignored, ...] = ()
    # The runs are no repeats: they are of two commits or two cases, or one was resumed. Renaming, adding and removing
    # a value or a call then change no result.
    sides_differ: bool = False
    across_cases: bool = False  # a script may also save its settings, and log as often as they say

    def why_ignored(self, name: str, file: str = "") -> str | None:
        """Return the reason that the spec's `ignore` gives for a name, or for the file that holds it."""
        spellings = (name, file, f"{file}.{name}", f"{file}:{name}", described(name, file)) if file else (name,)
        for entry in self.ignore:
            pattern = entry.name.replace("[", "[[]")  # brackets are plain text, as in param_groups[0]
            if any(fnmatchcase(spelling, pattern) for spelling in spellings if spelling):
                return f"ignored by the spec: {entry.reason}"
        return None

    def why_excused(self, name: str, file: str = "") -> str | None:
        """Return why a value is no result: the spec says so, or its name can mean nothing else."""
        return self.why_ignored(name, file) or why_no_result(name)

    def judge(self, difference: Difference, name: str, file: str = "") -> Evidence:
        """Return the difference in a metric or a saved value, unless the spec or its name excuses it."""
        if why := self.why_excused(name, file):
            return NotCompared(described(name, file), why)
        return replace(difference, ignorable_as=name or file)


def described(name: str, file: str) -> str:
    """Name a value as reports do: "key in file", or only the one that is known."""
    return " in ".join(filter(None, (name, file)))
