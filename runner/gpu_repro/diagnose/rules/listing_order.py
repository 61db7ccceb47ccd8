"""`listing-order`: the result depends on the order of a directory listing, which no rerun on this disk can show."""

from collections.abc import Sequence

from gpu_repro.diagnose.ablation import provoke
from gpu_repro.diagnose.experiments import Experiment, Experiments, Setup
from gpu_repro.diagnose.rule import Cause, Divergence, Rule, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.patch.changes import SortListing
from gpu_repro.probe.protocol.events import DirectoryListed
from gpu_repro.probe.protocol.settings import Intervention, Source
from gpu_repro.recording.run_folder import Recording

SORTING = {
    "walk": Fix("Sort both lists in place, first thing in the loop."),
    "scandir": Fix("Sort the entries by name."),
}


def suspects(recordings: Sequence[Recording]) -> list[Cause]:
    found = []
    for site, (listing, *_) in by_site(recordings, DirectoryListed).items():
        message = "the result depends on the order of a directory listing, which differs from disk to disk"
        fix = SORTING.get(listing.function, Fix("Put `sorted()` around the listing."))
        changes = (SortListing(site),) if site and not listing.frame else ()
        found.append(Cause.of(Source.LISTING, site, RULE.finding(message, fix, listing), changes))
    return found


def likely_experiments(divergence: Divergence) -> list[Experiment]:
    is_steady = not divergence.is_strictest and suspects(divergence.experiments.made[:1])
    return [_reversing(divergence.strictest)] if is_steady else []


def _reversing(steady: Setup) -> Experiment:
    return Experiment(steady.plus(Intervention(reverses_listings=True)), "reverse directory listings")


def find_reliance(experiments: Experiments, steady: Setup) -> list[Cause]:
    """Reverse the script's listings, and if that moves the result, find those that must be sorted."""
    if not suspects(experiments.made[:1]) or not (
        baseline := experiments.run(Experiment(steady, "control run", runs=2))
    ):
        return []
    if not (shown := provoke(experiments, baseline, _reversing(steady), lambda recording: suspects([recording]))):
        return []
    return [cause.with_evidence(f"With this listing reversed, runs diverge {shown[0].where()}.") for cause in shown[1]]


RULE = Rule(
    Code.LISTING_ORDER,
    "The result depends on the order in which a directory is listed. That order is stable on one disk and different "
    "on the next, so this is always a warning.",
    "A script that lists a directory is run again with the listings in reverse order.",
    "Put `sorted()` around `os.listdir`, `glob` and `iterdir`. With `os.walk`, sort both lists in place.",
    suspects=suspects,
    is_last_resort=True,
    likely_experiments=likely_experiments,
)
