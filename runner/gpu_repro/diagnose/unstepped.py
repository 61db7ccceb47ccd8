"""Causes in a script whose steps we cannot see. No op can be traced, but generators and switches can be tried."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_repro.analysis.compare import Difference
from gpu_repro.analysis.confirmed import framework_lines
from gpu_repro.analysis.observed import at
from gpu_repro.diagnose import hashes, suspects
from gpu_repro.diagnose.eliminate import Elimination
from gpu_repro.diagnose.lab import TRY_FIXES, Baseline, Cause, Lab, Setup, baseline_of, parting, with_fixes
from gpu_repro.diagnose.locate import unexplained
from gpu_repro.modes import AS_WRITTEN, DETERMINISTIC
from gpu_repro.probe.frameworks import TENSORFLOW, UNSEEDED
from gpu_repro.probe.settings import FIXED_SEED, Changes, pin_name
from gpu_repro.probe.switches import STRICT
from gpu_repro.report.model import WARNING, Finding, Fix
from gpu_repro.results import Result

LOOK = "Look for a seed taken from the clock, for threads, and for a timing or a date in what is compared."


class UnsteppedInvestigation:
    """It offers what `Investigation` does."""

    def __init__(self, lab: Lab, strict: Setup, planned: Mapping[str, Sequence[Result]], repeats: int) -> None:
        self._lab = lab
        self._strict = strict
        self._repeats = repeats
        self._sample = [*planned[AS_WRITTEN], *planned[DETERMINISTIC]][0]
        self._remaining = parting(*planned[AS_WRITTEN]) if planned[AS_WRITTEN] else None
        self.causes: list[Cause] = []
        self.baseline = baseline_of(strict, planned[DETERMINISTIC]) if planned[DETERMINISTIC] else None
        self.confirmed: Changes | None = None

    def run(self) -> None:
        if not (self._remaining or (self.baseline and self.baseline.noise)):
            return
        noise = self.baseline and self.baseline.noise
        if self.baseline is None or noise:
            self._find_generators()
        if noise and not self.causes:
            self.causes.append(_unexplained(noise, self._strict.mode == DETERMINISTIC))
        elif not (self.causes and self._confirm()) and self._remaining:
            self._find_switches(self._remaining)

    def _find_generators(self) -> None:
        scouts = self._lab.repeat(self._strict.but(scout=True), "look for generators")
        listed = [*suspects.generators_and_order(scouts), *_tensorflow_generator(scouts)]
        held = self._strict.plus(*(suspect.held for suspect in listed))
        if listed and (pair := self._lab.repeat(held, "hold all suspects still")):
            self.baseline = baseline_of(held, pair)
            if not self.baseline.noise:
                self._eliminate(listed, self.baseline)

    def _eliminate(self, listed: Sequence[suspects.Suspect], baseline: Baseline) -> None:
        elimination = Elimination(self._lab, self._strict, listed, baseline)
        elimination.run(listed)
        self.baseline = elimination.baseline
        self.causes += elimination.causes

    def _find_switches(self, remaining: Difference) -> None:
        """The runs part as written, and not in deterministic mode."""
        if self.baseline and (found := hashes.hash_order(self._lab, self.baseline, [1, 2, 3, 4])):
            self.causes += found
            if self._confirm():
                return
        lines = framework_lines(self._sample)
        message = "an op gives different results unless the framework's determinism setting is on"
        finding = Finding("nondeterministic-op", WARNING, message, fix=Fix("Put this at the top of the script:", lines))
        switch = Cause(finding, Changes(flags={STRICT: True}), False)
        self.causes.append(switch if lines and self._confirm(switch.fix) else _unexplained(remaining, False))

    def _confirm(self, candidate: Changes | None = None) -> bool:
        setup = with_fixes(self.causes, candidate)
        results = self._lab.repeat(setup, TRY_FIXES, self._repeats)
        if results and parting(*results) is None:
            self.confirmed = setup.changes
        return self.confirmed is not None


def _tensorflow_generator(scouts: Sequence[Result]) -> Iterator[suspects.Suspect]:
    if note := next((note for scout in scouts for note in scout.notes(UNSEEDED)), None):
        fix = Fix("Put this at the top of the script:", (f"tf.random.set_seed({FIXED_SEED})",))
        finding = Finding(suspects.RNG, WARNING, "TensorFlow's global generator is used before it is seeded", fix=fix)
        finding = replace(finding, evidence=(suspects.FIRST_USE,), **at(note.site))
        yield suspects.Suspect(finding, Changes(pins=(pin_name("global", TENSORFLOW),)))


def _unexplained(difference: Difference, survives_strict: bool) -> Cause:
    evidence = ("Without PyTorch's steps, the runs cannot be compared op by op.",)
    return Cause(unexplained(difference, WARNING, evidence, LOOK), None, survives_strict)
