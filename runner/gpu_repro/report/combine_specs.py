"""Combine the reports of several specs into one verdict."""

import re
from collections import Counter
from collections.abc import Sequence

from gpu_repro import __version__
from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import SCHEMA_VERSION, Report, Shard, SpecReport
from gpu_repro.report.build import OUTCOMES
from gpu_repro.util.text import plural

SPECS_FOLDER = "specs"


def folders_for(names: Sequence[str]) -> list[str]:
    """Name an output folder after each spec. Specs that share a name get a number."""
    folders: list[str] = []
    for name in names:
        folder = stem = f"{SPECS_FOLDER}/{re.sub('[^A-Za-z0-9_-]', '-', name)[:60]}"
        number = 1
        while folder.lower() in map(str.lower, folders):  # results may be downloaded to a disk that ignores case
            number += 1
            folder = f"{stem}-{number}"
        folders.append(folder)
    return folders


def combined(name: str, command: str, specs: Sequence[SpecReport], shard: Shard | None = None) -> Report:
    """Build the report of a check of several specs. It passes if every spec that was not skipped does."""
    reports = [spec.report for spec in specs if spec.report]
    commits = {report.commit for report in reports if report.commit}
    summary = _summary(Counter(report.verdict for report in reports), sum(spec.skipped for spec in specs))
    return Report(
        schema_version=SCHEMA_VERSION,
        tool_version=__version__,
        name=name,
        verdict=Verdict.overall([Verdict.PASS, *(report.verdict for report in reports)]),
        summary=f"Shard {shard.index} of {shard.count} only. {summary}" if shard else summary,
        command=command,
        commit=commits.pop() if len(commits) == 1 else None,
        shard=shard,
        specs=tuple(specs),
    )


def _summary(counts: Counter[Verdict], skipped: int) -> str:
    total = counts.total() + skipped
    if not counts:
        return f"Nothing was run: {plural(skipped, 'spec')} skipped." if skipped else "Nothing was run."
    if counts[Verdict.PASS] == total:
        return f"All {total} specs pass." if total > 1 else "The only spec passes."
    parts = [f"{counts[verdict]} {outcome}" for verdict, outcome in OUTCOMES.items() if counts[verdict]]
    if skipped:
        parts.append(f"{skipped} skipped")
    return f"Of {plural(total, 'spec')}, {', '.join(parts)}."
