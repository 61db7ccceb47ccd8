"""Ablation: control every suspected source of variation, then release them a group at a time.

A source whose release changes the result is a cause. One with no effect stays released, so if A seeds B, only one of
them is reported.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.diagnose.experiments import Baseline, Cause, Experiments, Setup, first_divergence
from gpu_repro.model.finding import Finding
from gpu_repro.probe.protocol.events import Event
from gpu_repro.probe.protocol.settings import Intervention, Site, Source
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.util.text import some

ONE_BY_ONE = 3  # with more suspects than this, halving takes fewer runs


@dataclass(frozen=True)
class Suspect:
    """A possible source of variation, with the way to control it and the finding to report if it is a cause."""

    finding: Finding
    controlled: Intervention
    released: Intervention = field(default_factory=Intervention)
    # Released, it may take a steady value that is not ours, so only two runs can show that it varies.
    needs_pair: bool = False

    @staticmethod
    def of(source: Source, where: Site | str | None, finding: Finding, needs_pair: bool = False) -> "Suspect":
        """A suspect that the probe can control by name."""
        return Suspect(finding, Intervention(controls=(source.at(where),)), needs_pair=needs_pair)

    @property
    def label(self) -> str:
        return str(self.finding.site or self.finding.code)

    def as_cause(self, difference: Difference) -> Cause:
        if self.controlled.fills:
            evidence = f"Filling only this with ones instead of zeros makes the runs diverge {difference.where()}."
        else:
            evidence = f"With every other source controlled, this one makes the runs diverge {difference.where()}."
        finding = replace(self.finding, evidence=(*self.finding.evidence, evidence))
        return Cause(finding, self.controlled, survives_strict=True)


E = TypeVar("E", bound=Event)


def by_site(recordings: Iterable[Recording], kind: type[E]) -> dict[Site | None, list[E]]:
    """Group the events of one kind by their line, which is how most suspects are told apart."""
    groups: dict[Site | None, list[E]] = {}
    for event in events_in(recordings, kind):
        groups.setdefault(event.site, []).append(event)
    return groups


class Ablation:
    def __init__(self, experiments: Experiments, setup: Setup, suspects: Sequence[Suspect], baseline: Baseline) -> None:
        """`setup` controls none of the suspects, and `baseline` controls them all."""
        self._experiments = experiments
        self._setup = setup
        self._suspects = suspects
        self.baseline = baseline
        self._harmless: list[Suspect] = []
        self._blamed: list[tuple[Suspect, Difference]] = []
        self._baseline_was_lucky = False

    def run(self, *groups: Sequence[Suspect]) -> None:
        """Release the suspects of each group in turn, and then check the baseline with two control runs."""
        for group in groups:
            if len(group) > ONE_BY_ONE:
                self._release(group)
            else:
                for suspect in group:
                    self._release([suspect])
        if self._blamed and not self.baseline.noise:
            controls = self._experiments.repeat(self.baseline.setup, "control run")
            if controls and (noise := first_divergence(self.baseline.recording, *controls)):
                self._distrust_baseline(noise)

    def blame(self, suspect: Suspect, moved: Difference) -> None:
        self._blamed.append((suspect, moved))

    @property
    def causes(self) -> list[Cause]:
        """The suspects that moved the result. If the baseline repeated by luck, only initial weights prove that."""
        return [
            suspect.as_cause(moved)
            for suspect, moved in self._blamed
            if not self._baseline_was_lucky or moved.part == Aspect.INITIAL
        ]

    def _distrust_baseline(self, noise: Difference) -> None:
        self._baseline_was_lucky = True
        self.baseline = replace(self.baseline, noise=noise, steady_inputs=False)

    def _release(self, group: Sequence[Suspect]) -> None:
        """Release a group, and bisect it if that moves the result."""
        released = [*self._harmless, *group]
        setup = self._setup.plus(*(one.released if one in released else one.controlled for one in self._suspects))
        purpose = f"ablation of {some([suspect.label for suspect in group], 1)}"
        recording = self._experiments.run(setup, purpose)
        moved = self.baseline.moved_by(recording) if recording else None
        if recording and moved and any(suspect.needs_pair for suspect in group):
            first = replace(self.baseline, recording=recording)
            recording = self._experiments.run(setup, purpose)
            moved = first.moved_by(recording) if recording else None
        if recording and not moved:
            self._harmless = released
            self.baseline = replace(self.baseline, setup=setup, recording=recording)
        elif len(group) > 1:
            self._release(group[: len(group) // 2])
            self._release(group[len(group) // 2 :])
        elif recording and moved:
            self.blame(group[0], moved)
            if group[0].controlled.fills and self._experiments.was_chance(recording, self.baseline):
                self._distrust_baseline(moved)
