"""The fix as a diff of the user's files, shown once however many findings and cases share it."""

from collections.abc import Iterator

from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report.blocks import Block, Diff, Priority
from gpu_repro.report.case_order import case_list
from gpu_repro.report.patch_file import FILE, SharedPatch, patches_in, written_patch
from gpu_repro.util.text import plural, sentence

MAX_URGENT_PATCHES = 3


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the patch of a report's only case. Those of a matrix come before its cases."""
    if len(report.cases) == 1:
        yield from of_report(report)


def of_report(report: Report) -> Iterator[Block]:
    written = written_patch(report)
    for place, patch in enumerate(patches_in(report)):
        yield Diff(
            f"{confirmation(patch)} {_how_to_apply(patch, written)}",
            patch.diff,
            [*_cases(patch, report), *map(sentence, patch.caveats)],
            whole_in=FILE if patch == written else "report.json",
            priority=Priority.HIGH if place < MAX_URGENT_PATCHES else Priority.LOW,
        )


def confirmation(patch: SharedPatch) -> str:
    """Say how the patch was confirmed. Of several cases, this gives the fewest runs and the highest cost."""
    if not (confirmed := patch.confirmed.values()):
        return "Fix, not confirmed: it is not enough alone."
    text = f"Fix, confirmed by {plural(min(one.confirmed_by for one in confirmed), 'identical run')}"
    if costs := {round((one.cost.ratio - 1) * 100) for one in confirmed if one.cost}:
        text += f", at {'up to ' * (len(costs) > 1)}{max(costs):+d}% step time"
    return f"{text}."


def _how_to_apply(patch: SharedPatch, written: SharedPatch | None) -> str:
    if patch == written:
        return "Apply it with `gpu-repro fix`."
    if patch.is_redacted:
        return f"Make it by hand: these lines hold a secret, so it is not written to {FILE}."
    return f"Make it by hand: it is not the one in {FILE}."


def _cases(patch: SharedPatch, report: Report) -> Iterator[str]:
    if len(report.cases) > 1:
        confirmed = sorted(patch.confirmed)
        others = sorted(set(patch.by_case) - set(confirmed))
        yield f"For {case_list(confirmed or others)}."
        if confirmed and others:
            yield f"It is not enough alone for {case_list(others)}."
