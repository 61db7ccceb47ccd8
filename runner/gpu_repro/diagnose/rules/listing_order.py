"""What would change on another machine, which no number of reruns on this one can show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.diagnose.experiments import Baseline, Experiments, confirm, first_divergence
from gpu_repro.diagnose.rules import unseeded_rng
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some


def listing_order(experiments: Experiments, baseline: Baseline) -> list[Finding]:
    listings = list(unseeded_rng.listings([baseline.result]))

    def pins(group: Sequence[unseeded_rng.Suspect]) -> tuple[str, ...]:
        return tuple(pin for suspect in group for pin in suspect.held.pins)

    def guilty_in(group: Sequence[unseeded_rng.Suspect]) -> list[unseeded_rng.Suspect]:
        result = (
            experiments.run(baseline.setup.but(reverse=pins(group)), "reverse directory listings") if group else None
        )
        if result is None or not (moved := baseline.moved_by(result)):
            return []
        if len(group) > 1:
            return guilty_in(group[: len(group) // 2]) + guilty_in(group[len(group) // 2 :])
        if experiments.was_chance(result, baseline):
            return []
        evidence = (f"With this listing reversed, runs part {moved.where()}.",)
        return [replace(group[0], finding=replace(group[0].finding, evidence=evidence))]

    guilty = guilty_in(listings)
    if not guilty or baseline.noise:
        return [suspect.finding for suspect in guilty]
    fixed = baseline.setup.plus(*(suspect.held for suspect in guilty))
    pair = [experiments.run(setup, "sort the listings") for setup in (fixed, fixed.but(reverse=pins(listings)))]
    identical = pair[0] and pair[1] and first_divergence(pair[0], pair[1]) is None
    return [confirm(suspect.finding, len(pair)) if identical else suspect.finding for suspect in guilty]


def outside_files(results: Sequence[Recording]) -> Iterator[Finding]:
    notes = [note for result in results for note in result.notes("outside-file")]
    for site in dict.fromkeys(note.site for note in notes):
        paths = list(dict.fromkeys(note.value for note in notes if note.site == site))
        yield Finding(
            "outside-file",
            Severity.WARNING,
            f"a run read {some(paths)}, written during an earlier run",
            evidence=("If whatever makes it is unseeded, the runs agree here and differ on another machine.",),
            fix=Fix("Keep it at a relative path or under {out}, where each run has its own, and check again."),
            **at(site),
        )
