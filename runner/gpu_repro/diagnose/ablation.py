"""Hold every suspect still, then let them go one group at a time. What moves the result is guilty."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.compare.divergence import Difference
from gpu_repro.diagnose.experiments import Baseline, Cause, Experiments, Setup, first_divergence
from gpu_repro.diagnose.rules.unseeded_rng import Suspect

ONE_BY_ONE = 3  # with more suspects than this, halving takes fewer runs


def _cause(suspect: Suspect, difference: Difference) -> Cause:
    change = (
        "Filling only this with ones instead of zeros"
        if suspect.held.memory
        else "With every other source fixed, this one"
    )
    evidence = f"{change} makes the runs part {difference.where()}."
    return Cause(replace(suspect.finding, evidence=(*suspect.finding.evidence, evidence)), suspect.held, True)


class Ablation:
    """Whatever is found innocent stays free, so that of two links in a chain one keeps the blame."""

    def __init__(self, experiments: Experiments, free: Setup, suspects: Sequence[Suspect], baseline: Baseline) -> None:
        self._experiments = experiments
        self._free = free
        self._suspects = suspects
        self._innocent: list[Suspect] = []
        self.baseline = baseline
        self._accused: list[tuple[Suspect, Difference]] = []
        self._lucky = False

    def run(self, *groups: Sequence[Suspect]) -> None:
        for group in groups:
            self._test(group)
        if self._accused and not self.baseline.noise:
            self._control()

    def accuse(self, suspect: Suspect, moved: Difference) -> None:
        self._accused.append((suspect, moved))

    @property
    def causes(self) -> list[Cause]:
        """If the runs that we took for steady were so by luck, only the initial weights prove anything."""
        return [_cause(*pair) for pair in self._accused if not self._lucky or pair[1].part == "initial"]

    def _control(self) -> None:
        results = self._experiments.repeat(self.baseline.setup, "see that nothing else moves it")
        if results and (noise := first_divergence(self.baseline.result, *results)):
            self._distrust(noise)

    def _distrust(self, noise: Difference) -> None:
        self._lucky = True
        self.baseline = replace(self.baseline, noise=noise, steady_inputs=False)

    def _test(self, group: Sequence[Suspect]) -> None:
        if len(group) > ONE_BY_ONE or len(group) == 1:
            self._test_together(group)
        else:
            for suspect in group:
                self._test_together([suspect])

    def _test_together(self, group: Sequence[Suspect]) -> None:
        released = [*self._innocent, *group]
        setup = self._free.plus(*(s.released if s in released else s.held for s in self._suspects))
        purpose = f"let go of {group[0].label}" + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        result = self._experiments.run(setup, purpose)
        moved = result and self.baseline.moved_by(result)
        if result and moved and any(suspect.needs_pair for suspect in group):
            again = self._experiments.run(setup, purpose)
            moved = again and replace(self.baseline, result=result).moved_by(again)
            result = again
        if result and not moved:
            self._innocent = released
            self.baseline = replace(self.baseline, setup=setup, result=result)
        elif len(group) > 1:
            self._test_together(group[: len(group) // 2])
            self._test_together(group[len(group) // 2 :])
        elif moved:
            self.accuse(group[0], moved)
            if group[0].held.memory and result and self._experiments.was_chance(result, self.baseline):
                self._distrust(moved)
