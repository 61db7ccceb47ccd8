"""`cache-dependent`: a run that finds a file made before the first step differs from the run that made it."""

from gpu_repro.diagnose.first_run import UnlikeRuns
from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.util.text import some

SHARED = "The cache is filled now. Delete it before you check again, or every run will find it and they will agree."
IN_PROJECT = "Each compared run began without it. A second run in your own folder would find it."


def finding(unlike: UnlikeRuns, tolerated: bool) -> Finding:
    """`tolerated` says that the spec's tolerance covers the difference."""
    newest = max(unlike.files, key=lambda file: file.written)  # a cache is often built from the ones before it
    others = list(dict.fromkeys(str(file.site) for file in unlike.files if file.site not in (None, newest.site)))
    evidence = [f"They differ {unlike.difference.where()}.", SHARED if unlike.shared else IN_PROJECT]
    evidence += [f"It may also be one of the files that are found at {some(others)}."] if others else []
    return Finding(
        Code.CACHE_DEPENDENT,
        Severity.ERROR if unlike.shared and not tolerated else Severity.WARNING,
        f"a run that finds {newest.path} differs from the run that made it",
        evidence=tuple(evidence),
        fix=Fix(RULE.remedy),
    ).at(newest.site)


RULE = Rule(
    Code.CACHE_DEPENDENT,
    "A run that finds a file made before the first step differs from the run that made it. Usually, filling the "
    "cache draws random numbers, and a run that skips this gets other ones later. An error if the runs shared the "
    "file. A warning if it lies in the project, where each run has its own copy.",
    "The first run is compared with one that finds its files. Two runs that start alike must agree, which can take "
    "one more run.",
    "Seed again after the cache is filled or loaded, and give both paths the same data. Or fill it in `setup`.",
)
