"""Choose the patch that becomes fix.patch, which `gpu-repro fix` applies."""

import re
from dataclasses import dataclass

from gpu_repro.model.report import PatchReport, Report
from gpu_repro.report.case_order import numbered

FILE = "fix.patch"
SIGNATURE = re.compile(rb'\A--- "?a/')  # what git writes begins with `diff` or `From`


@dataclass(frozen=True)
class SharedPatch:
    """One diff, with what each of the cases that have it found."""

    diff: str
    by_case: dict[int, PatchReport]

    @property
    def confirmed(self) -> dict[int, PatchReport]:
        return {number: patch for number, patch in self.by_case.items() if patch.confirmed_by > 0}

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(patch.caveat for patch in self.by_case.values() if patch.caveat))

    @property
    def is_redacted(self) -> bool:
        return any(patch.redacted for patch in self.by_case.values())

    @property
    def data(self) -> bytes | None:
        """The bytes of the diff, or None if it no longer matches the user's files."""
        try:
            return None if self.is_redacted else self.diff.encode(errors="surrogateescape")
        except UnicodeError:  # only a report.json that we did not write has such text
            return None


def patches_in(report: Report) -> list[SharedPatch]:
    """List each different patch, the best first: confirmed in most cases, then for most findings."""
    by_diff: dict[str, SharedPatch] = {}
    fixed: dict[str, int] = {}
    for number, case in numbered(report):
        if case.patch and (diff := case.patch.diff):
            by_diff.setdefault(diff, SharedPatch(diff, {})).by_case[number] = case.patch
            fixed[diff] = fixed.get(diff, 0) + sum(bool(one.fix and one.fix.in_patch) for one in case.findings)
    return sorted(by_diff.values(), key=lambda one: (-len(one.confirmed), -len(one.by_case), -fixed[one.diff]))


def written_patch(report: Report) -> SharedPatch | None:
    """Return the patch that is written as fix.patch."""
    return next((patch for patch in patches_in(report) if patch.data), None)
