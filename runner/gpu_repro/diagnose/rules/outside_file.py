"""`outside-file`: a run read a file outside the project that an earlier run had written."""

import os
from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.first_run import UnlikeRuns
from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import OutsideFileRead
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.util.text import some, some_files


def findings_in(recordings: Sequence[Recording]) -> Iterator[Finding]:
    """Yield one finding for each folder, at the first line that reads from it."""
    by_folder: dict[str, list[OutsideFileRead]] = {}
    for read in events_in(recordings, OutsideFileRead):
        by_folder.setdefault(os.path.dirname(read.path), []).append(read)
    for reads in by_folder.values():
        sites = list(dict.fromkeys(read.site for read in reads if read.site))
        also = [f"Also at {some(list(map(str, sites[1:])))}."] if sites[1:] else []
        yield Finding(
            Code.OUTSIDE_FILE,
            Severity.WARNING,
            f"a run read {some_files([read.path for read in reads])}, written during an earlier run",
            evidence=(*also, "If whatever makes it is unseeded, the runs agree here and differ on another machine."),
            fix=Fix(RULE.remedy),
        ).at(next(iter(sites), None))


def resumed(unlike: UnlikeRuns) -> Finding:
    """The error for a run that went on from what the first had saved during training."""
    paths = list(dict.fromkeys(file.path for file in unlike.files))
    return Finding(
        Code.OUTSIDE_FILE,
        Severity.ERROR,
        f"a run resumed from {some(paths)}, saved during an earlier run",
        evidence=(f"The two did not start alike, and differ {unlike.difference.where()}.",),
        fix=Fix(RULE.remedy),
    ).at(unlike.files[0].site)


RULE = Rule(
    Code.OUTSIDE_FILE,
    "A run read a file outside the project that an earlier run of the same check had written. A cache like that can "
    "hide unseeded preprocessing: the runs agree here, and not on another machine. A warning, or an error if the "
    "file was saved during training and the later run resumed from it.",
    "The time of writing is checked on each file that Python opens for reading, or that it looks for and C code "
    "then holds open. Downloads and libraries' caches of compiled code are left out.",
    "Keep the file at a relative path or under `{out}`, where each run has its own, and check again. For a library's "
    "cache, set its variable under `env`, such as `HF_DATASETS_CACHE: '{out}/cache'`.",
)
