"""Causes in a script whose steps we cannot see. No op can be traced, but generators and switches can be tried."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks.cost.cheapest_mode import framework_lines
from gpu_repro.compare.divergence import Difference
from gpu_repro.diagnose.ablation import Ablation
from gpu_repro.diagnose.experiments import (
    TRY_FIXES,
    Baseline,
    Cause,
    Experiments,
    Setup,
    baseline_of,
    first_divergence,
    with_fixes,
)
from gpu_repro.diagnose.rules import hash_order, unseeded_rng
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.diagnose.rules.unexplained import unexplained
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.settings import FIXED_SEED, Changes, pin_name
from gpu_repro.probe.sources.frameworks import TENSORFLOW, UNSEEDED
from gpu_repro.probe.sources.switches import STRICT
from gpu_repro.recording.run_folder import Recording

LOOK = "Look for a seed taken from the clock, for threads, and for a timing or a date in what is compared."


class SearchWithoutSteps:
    """It offers what `Investigation` does."""

    def __init__(
        self, experiments: Experiments, strict: Setup, planned: Mapping[Mode, Sequence[Recording]], repeats: int
    ) -> None:
        self._experiments = experiments
        self._strict = strict
        self._repeats = repeats
        self._sample = [*planned[Mode.AS_WRITTEN], *planned[Mode.DETERMINISTIC]][0]
        self._remaining = first_divergence(*planned[Mode.AS_WRITTEN]) if planned[Mode.AS_WRITTEN] else None
        self.causes: list[Cause] = []
        self.baseline = baseline_of(strict, planned[Mode.DETERMINISTIC]) if planned[Mode.DETERMINISTIC] else None
        self.confirmed: Changes | None = None

    def run(self) -> None:
        if not (self._remaining or (self.baseline and self.baseline.noise)):
            return
        noise = self.baseline and self.baseline.noise
        if self.baseline is None or noise:
            self._find_generators()
        if noise and not self.causes:
            self.causes.append(_unexplained(noise, self._strict.mode == Mode.DETERMINISTIC))
        elif not (self.causes and self._confirm()) and self._remaining:
            self._find_switches(self._remaining)

    def _find_generators(self) -> None:
        scouts = self._experiments.repeat(self._strict.but(scout=True), "look for generators")
        listed = [*unseeded_rng.generators_and_order(scouts), *_tensorflow_generator(scouts)]
        held = self._strict.plus(*(suspect.held for suspect in listed))
        if listed and (pair := self._experiments.repeat(held, "hold all suspects still")):
            self.baseline = baseline_of(held, pair)
            if not self.baseline.noise:
                self._eliminate(listed, self.baseline)

    def _eliminate(self, listed: Sequence[unseeded_rng.Suspect], baseline: Baseline) -> None:
        ablation = Ablation(self._experiments, self._strict, listed, baseline)
        ablation.run(listed)
        self.baseline = ablation.baseline
        self.causes += ablation.causes

    def _find_switches(self, remaining: Difference) -> None:
        """The runs part as written, and not in deterministic mode."""
        if self.baseline and (found := hash_order.hash_order(self._experiments, self.baseline, [1, 2, 3, 4])):
            self.causes += found
            if self._confirm():
                return
        lines = framework_lines(self._sample)
        message = "an op gives different results unless the framework's determinism setting is on"
        finding = Finding(
            Code.NONDETERMINISTIC_OP, Severity.WARNING, message, fix=Fix("Put this at the top of the script:", lines)
        )
        switch = Cause(finding, Changes(flags={STRICT: True}), False)
        self.causes.append(switch if lines and self._confirm(switch.fix) else _unexplained(remaining, False))

    def _confirm(self, candidate: Changes | None = None) -> bool:
        setup = with_fixes(self.causes, candidate)
        results = self._experiments.repeat(setup, TRY_FIXES, self._repeats)
        if results and first_divergence(*results) is None:
            self.confirmed = setup.changes
        return self.confirmed is not None


def _tensorflow_generator(scouts: Sequence[Recording]) -> Iterator[unseeded_rng.Suspect]:
    if note := next((note for scout in scouts for note in scout.notes(UNSEEDED)), None):
        fix = Fix("Put this at the top of the script:", (f"tf.random.set_seed({FIXED_SEED})",))
        finding = Finding(
            unseeded_rng.RNG, Severity.WARNING, "TensorFlow's global generator is used before it is seeded", fix=fix
        )
        finding = replace(finding, evidence=(unseeded_rng.FIRST_USE,), **at(note.site))
        yield unseeded_rng.Suspect(finding, Changes(pins=(pin_name("global", TENSORFLOW),)))


def _unexplained(difference: Difference, survives_strict: bool) -> Cause:
    evidence = ("Without PyTorch's steps, the runs cannot be compared op by op.",)
    return Cause(unexplained(difference, Severity.WARNING, evidence, LOOK), None, survives_strict)
