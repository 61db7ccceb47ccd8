"""The search in a script whose steps we cannot see. No op can be traced, but RNGs and switches can be tried."""

from gpu_repro.compare.difference import Difference
from gpu_repro.diagnose.ablation import Ablation
from gpu_repro.diagnose.experiments import Baseline
from gpu_repro.diagnose.rules import nondeterministic_op, unexplained, unseeded_rng
from gpu_repro.diagnose.search import Search
from gpu_repro.model.enums import Mode


class SearchWithoutSteps(Search):
    def run(self) -> None:
        noise = self._noise
        if not (self._remaining or noise):
            return
        if self.baseline is None or noise:
            self._find_rngs()
        if noise and not self.causes:
            self._add([unexplained.without_steps(noise, survives_strict=self._strict.mode == Mode.DETERMINISTIC)])
            return
        remaining = self._remaining
        if not (self.causes and self._confirm()) and remaining:
            self._find_switches(remaining)

    def _find_rngs(self) -> None:
        suspects = self._suspects() + unseeded_rng.tensorflow_suspects(self._rng_traces)
        if not suspects:
            return
        controlled, pair = self._control_all(self._strict, suspects)
        if not pair:
            return
        self.baseline = Baseline.of(controlled, pair)
        if not self.baseline.noise:
            ablation = Ablation(self._experiments, self._strict, suspects, self.baseline)
            ablation.run(suspects)
            self.baseline = ablation.baseline
            self._add(ablation.causes)

    def _find_switches(self, remaining: Difference) -> None:
        """Find which of deterministic mode's switches the script needs: the hash seed, or its framework's own."""
        self._find_hash_order([1, 2, 3, 4])
        if self._confirm():
            return
        switch = nondeterministic_op.framework_candidate(self._sample)
        if switch and self._confirm(switch.fix):
            self._add([switch])
        else:
            self._add([unexplained.without_steps(remaining, survives_strict=False)])
