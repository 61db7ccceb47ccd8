"""`listing-order`: the result depends on the order of a directory listing, which no rerun on this disk can show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.diagnose.ablation import Suspect, by_site
from gpu_repro.diagnose.experiments import Baseline, Experiments, confirmed, first_divergence
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import DirectoryListed
from gpu_repro.probe.protocol.settings import Intervention, Source
from gpu_repro.recording.run_folder import Recording

SORTING = {
    "walk": Fix.python("Sort both lists in place, first thing in the loop:", "dirs.sort()", "files.sort()"),
    "scandir": Fix.python("Sort the entries:", "sorted(os.scandir(...), key=lambda entry: entry.name)"),
}


def suspects(recordings: Sequence[Recording]) -> Iterator[Suspect]:
    for site, listings in by_site(recordings, DirectoryListed).items():
        message = "the result depends on the order of a directory listing, which differs from disk to disk"
        fix = SORTING.get(listings[0].function, Fix("Put `sorted()` around the listing."))
        finding = Finding(Code.LISTING_ORDER, Severity.WARNING, message, fix=fix).at(site)
        yield Suspect.of(Source.LISTING, site, finding, needs_pair=True)


def investigate(experiments: Experiments, baseline: Baseline) -> list[Finding]:
    """Reverse the script's listings to find those that matter, and confirm that sorting them is enough."""
    listings = list(suspects([baseline.recording]))
    causes = _bisect(experiments, baseline, listings) if listings else []
    findings = [suspect.finding for suspect in causes]
    if not causes or baseline.noise:
        return findings
    fixed = baseline.setup.plus(*(suspect.controlled for suspect in causes))
    forwards = experiments.run(fixed, "sort the listings")
    backwards = experiments.run(fixed.plus(_reversed(listings)), "sort the listings")
    if forwards and backwards and first_divergence(forwards, backwards) is None:
        return [confirmed(finding, 2) for finding in findings]
    return findings


def _reversed(group: Sequence[Suspect]) -> Intervention:
    return Intervention(reversed_listings=tuple(name for suspect in group for name in suspect.controlled.controls))


def _bisect(experiments: Experiments, baseline: Baseline, group: Sequence[Suspect]) -> list[Suspect]:
    """Return the listings of the group whose reversal moves the result."""
    recording = experiments.run(baseline.setup.plus(_reversed(group)), "reverse directory listings")
    if recording is None or not (moved := baseline.moved_by(recording)):
        return []
    if len(group) > 1:
        middle = len(group) // 2
        return _bisect(experiments, baseline, group[:middle]) + _bisect(experiments, baseline, group[middle:])
    if experiments.was_chance(recording, baseline):
        return []
    evidence = (f"With this listing reversed, runs diverge {moved.where()}.",)
    return [replace(group[0], finding=replace(group[0].finding, evidence=evidence))]
