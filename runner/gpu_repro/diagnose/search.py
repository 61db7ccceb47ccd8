"""From runs that part to their causes, each with a fix that was tried.

First comes a baseline that agrees with itself: deterministic mode, with every suspect generator held.
Experiments against it find the causes that strict mode leaves, and tracing finds those that it cures.
Then the script runs as written with only the printed fixes. If it still parts, we look further.
"""

from collections.abc import Mapping, Sequence

from gpu_repro.checks.cost.gpu_activity import on_gpu
from gpu_repro.compare.divergence import Difference, compare
from gpu_repro.diagnose.ablation import Ablation
from gpu_repro.diagnose.experiments import (
    TRY_FIXES,
    Baseline,
    Cause,
    Experiment,
    Experiments,
    Setup,
    baseline_of,
    first_divergence,
    with_fixes,
)
from gpu_repro.diagnose.rules import hash_order, nondeterministic_op, unseeded_rng
from gpu_repro.diagnose.rules.unexplained import locate
from gpu_repro.model.enums import Mode
from gpu_repro.probe.protocol.settings import EVERYWHERE, Changes
from gpu_repro.recording.run_folder import Recording

ZEROS = Changes(memory={EVERYWHERE: 0})


class Search:
    def __init__(
        self, experiments: Experiments, strict: Setup, planned: Mapping[Mode, Sequence[Recording]], repeats: int
    ) -> None:
        """`planned` holds the sound runs of one seed; none for a mode that failed or was refused."""
        self._experiments = experiments
        self._strict = strict
        self._written, self._planned = planned[Mode.AS_WRITTEN], planned[Mode.DETERMINISTIC]
        self._repeats = repeats
        self._sample = [*self._written, *self._planned][0]
        self._scouts: list[Recording] = []
        self._zeroed = False
        self._reordered = False
        # Where the script parts as written, with the fixes that were last tried.
        self._remaining: Difference | None = first_divergence(*self._written) if self._written else None
        self._tried = Changes()
        self.causes: list[Cause] = []
        self.baseline: Baseline | None = baseline_of(strict, self._planned) if self._planned else None
        self.confirmed: Changes | None = None  # the fixes with which all runs were identical

    def run(self) -> None:
        broken = any(process.non_finite for result in self._planned for process in result.trainers)
        if not (broken or self._remaining or (self.baseline and self.baseline.noise)):
            return
        if broken or self.baseline is None or self.baseline.noise:
            self._find_sources(zeroed=broken)
        if self.baseline and self.baseline.noise:
            self._explain_noise(self.baseline, self.baseline.noise)
        parts_as_written = self._remaining is not None
        if parts_as_written:
            self._prepare_the_usual()
            self._find_hash_order([1])
        if self.baseline and self.baseline.noise:  # no fix of ours can make the runs agree
            if parts_as_written:
                self._find_ops()
        elif parts_as_written or self.causes:
            self._look_until_confirmed()

    def _prepare_the_usual(self) -> None:
        """On a GPU the cause is most often an op that strict mode cures. The runs that show it can start together."""
        clean = (
            self.baseline and not self.baseline.noise and not self.causes and not self._strict.changes.permit_refused
        )
        if self.baseline and self._remaining and clean and on_gpu(self._sample):
            fixed = Experiment(self._fixed(nondeterministic_op.strict_mode(self._sample)[1]), TRY_FIXES)
            usual = [
                hash_order.with_other_seed(self.baseline, 1),
                nondeterministic_op.trace_of(self._fixed(), self._remaining),
            ]
            self._experiments.prepare([*usual, *[fixed] * self._repeats])

    def _look_until_confirmed(self) -> None:
        searches = (
            self._find_ops,
            self._find_autotuning,
            lambda: self._find_hash_order([2, 3, 4]),
            lambda: self._find_sources(zeroed=True),
            self._locate_remaining,
        )
        for search in searches:
            if self._confirm() or self._remaining is None:
                return
            search()
        self._confirm()

    def _fixed(self, *more: Changes | None) -> Setup:
        return with_fixes(self.causes, *more)

    def _confirm(self, candidate: Changes | None = None) -> bool:
        setup = self._fixed(candidate)
        if self.confirmed is not None or setup.changes == self._tried:
            return self.confirmed is not None
        results = self._experiments.repeat(setup, TRY_FIXES, self._repeats)
        remaining = first_divergence(*results) if results else None  # if the fixes crash it, there is no more to learn
        if results and remaining is None and not any(process.non_finite for process in results[0].trainers):
            self.confirmed = setup.changes
        if candidate is None:
            self._tried, self._remaining = setup.changes, remaining
        return self.confirmed is not None

    def _add(self, causes: Sequence[Cause]) -> None:
        def key(cause: Cause) -> object:
            finding = cause.finding  # an op is one cause whatever its fix, but a line may hold several generators
            return finding.code, finding.file, finding.line, finding.op or cause.fix

        self.causes += [new for new in causes if key(new) not in map(key, self.causes)]

    def _find_sources(self, zeroed: bool) -> None:
        """Generators and arrival order. With `zeroed`, also uninitialised memory and listings."""
        if self._zeroed:
            return
        self._zeroed = zeroed
        free = self._strict.plus(ZEROS) if zeroed else self._strict
        self._scouts = self._scouts or self._experiments.repeat(self._strict.but(scout=True), "look for generators")
        listed = unseeded_rng.generators_and_order(self._scouts) + (
            list(unseeded_rng.listings(self._scouts)) if zeroed else []
        )
        held = free.plus(*(suspect.held for suspect in listed))
        pair = self._experiments.repeat(held, "hold all suspects still") if listed or zeroed else self._scouts
        if not pair:
            return
        baseline = baseline_of(held, pair)
        if not listed and not zeroed and self.baseline and not baseline.noise:
            return  # nothing was changed, so these two agreed by luck
        self.baseline, self._reordered = baseline, compare(*pair).reordered
        unheld = first_divergence(*self._scouts) if self._scouts else None
        memory = list(unseeded_rng.allocations(pair[0]))
        ablation = Ablation(self._experiments, free, listed + memory, baseline)
        if len(listed) == 1 and unheld and not zeroed and not baseline.noise:
            ablation.accuse(listed[0], unheld)  # the scouts were its experiment
            ablation.run()
        else:
            ablation.run(listed, memory)
        self.baseline = ablation.baseline
        self._add(ablation.causes)

    def _explain_noise(self, baseline: Baseline, noise: Difference) -> None:
        """The runs part even in strict mode with all suspects held."""
        traced = self._experiments.attempt(*nondeterministic_op.trace_of(baseline.setup, noise))
        self._add(nondeterministic_op.unstable_ops(traced, strict=baseline.setup.mode == Mode.DETERMINISTIC))
        if any(traced.notes("differs", "refused")):
            return
        self._find_sources(zeroed=True)
        if self.baseline and self.baseline.noise:
            self._locate(self.baseline.setup, self.baseline.noise)

    def _find_hash_order(self, offsets: Sequence[int]) -> None:
        if self.baseline and not any(cause.finding.code == hash_order.CODE for cause in self.causes):
            self._add(hash_order.hash_order(self._experiments, self.baseline, offsets))

    def _find_ops(self) -> None:
        if self._remaining:
            traced = self._experiments.attempt(*nondeterministic_op.trace_of(self._fixed(), self._remaining))
            self._add(nondeterministic_op.unstable_ops(traced, strict=False))

    def _find_autotuning(self) -> None:
        for candidate in nondeterministic_op.autotuners(self._sample):
            if self._confirm(candidate.fix):
                self._add([candidate])
                return

    def _locate_remaining(self) -> None:
        if self._remaining:
            self._locate(self._fixed(), self._remaining)

    def _locate(self, setup: Setup, difference: Difference) -> None:
        unit = self._sample.trainers[0].unit or ""
        self._add([locate(self._experiments, setup, difference, unit, self._reordered)])
