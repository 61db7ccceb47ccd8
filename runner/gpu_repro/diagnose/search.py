"""Search for the causes of runs that diverge, and try a fix for each.

First comes a baseline that agrees with itself: deterministic mode, with every suspected RNG controlled. Experiments
against it find the causes that strict mode leaves, and tracing finds those that it cures. Then the script runs as
written with only the printed fixes. If it still diverges, we look further.
"""

import logging
from collections.abc import Mapping, Sequence

from gpu_repro.compare.difference import Difference
from gpu_repro.compare.divergence import compare
from gpu_repro.diagnose.ablation import Ablation, Suspect
from gpu_repro.diagnose.experiments import (
    TRY_FIXES,
    Baseline,
    Cause,
    Experiment,
    Experiments,
    Setup,
    first_divergence,
    with_fixes,
)
from gpu_repro.diagnose.rules import (
    autotuning,
    data_order,
    hash_order,
    listing_order,
    nondeterministic_op,
    unexplained,
    uninitialized_memory,
    unseeded_rng,
)
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode
from gpu_repro.probe.protocol.events import OpDiffered, OpRefused
from gpu_repro.probe.protocol.settings import EVERYWHERE, Instruments, Intervention, StepUnit
from gpu_repro.recording.run_folder import Recording

log = logging.getLogger(__name__)

ZEROS = Intervention(fills={EVERYWHERE: 0})
# The rules that name suspects from two runs with `trace_rng`, in the order in which those are released.
SUSPECT_RULES = (unseeded_rng.suspects, autotuning.suspects, data_order.suspects)


class Search:
    """The search in a script that takes PyTorch steps. `run` fills in the public attributes."""

    def __init__(
        self, experiments: Experiments, strict: Setup, planned: Mapping[Mode, Sequence[Recording]], repeats: int
    ) -> None:
        """`planned` holds the usable runs of one seed, and none for a mode that failed or was refused."""
        self._experiments = experiments
        self._strict = strict
        self._repeats = repeats
        written, self._deterministic = planned[Mode.AS_WRITTEN], planned[Mode.DETERMINISTIC]
        self._sample = [*written, *self._deterministic][0]
        # Where the script diverges as written, with the fixes that were last tried.
        self._remaining = first_divergence(*written) if written else None
        self._tried = Intervention()
        self._rng_traces: list[Recording] = []
        self._zeroed = False
        self._reordered = False

        self.causes: list[Cause] = []
        self.baseline = Baseline.of(strict, self._deterministic) if self._deterministic else None
        self.confirmed: Intervention | None = None  # the fixes with which all runs were identical

    @property
    def _noise(self) -> Difference | None:
        """Where the baseline diverges from itself, if it does."""
        return self.baseline.noise if self.baseline else None

    def run(self) -> None:
        non_finite = any(recording.non_finite for recording in self._deterministic)
        if not (non_finite or self._remaining or self._noise):
            return
        if non_finite or self.baseline is None or self._noise:
            self._find_sources(zeroed=non_finite)
        if self.baseline and self.baseline.noise:
            self._explain_noise(self.baseline, self.baseline.noise)
        diverges_as_written = self._remaining is not None
        if diverges_as_written:
            self._prepare_likely_runs()
            self._find_hash_order([1])
        if self._noise:  # no fix of ours can make the runs agree
            self._find_ops()
        elif diverges_as_written or self.causes:
            self._look_until_confirmed()

    def _prepare_likely_runs(self) -> None:
        """On a GPU the cause is most often an op that strict mode cures. Start the runs that show that together."""
        nothing_found = not self._noise and not self.causes and not self._strict.intervention.permit_refused
        if self.baseline and self._remaining and nothing_found and self._sample.on_gpu:
            _, strict_mode = nondeterministic_op.strict_mode_fix(self._sample)
            fixed = Experiment(with_fixes(self.causes, strict_mode), TRY_FIXES)
            replay = nondeterministic_op.replay_of(with_fixes(self.causes), self._remaining)
            self._experiments.prepare([hash_order.with_other_seed(self.baseline, 1), replay, *[fixed] * self._repeats])

    def _look_until_confirmed(self) -> None:
        """Try the fixes so far, and go on to the next kind of cause for as long as they are not enough."""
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

    def _confirm(self, candidate: Intervention | None = None) -> bool:
        """Run the script as written with the fixes so far, and perhaps one more. Returns whether the runs agree."""
        setup = with_fixes(self.causes, candidate)
        if self.confirmed is not None or setup.intervention == self._tried:
            return self.confirmed is not None
        recordings = self._experiments.repeat(setup, TRY_FIXES, self._repeats)
        # If the fixes crash it, there is no more to learn.
        remaining = first_divergence(*recordings) if recordings else None
        if recordings and remaining is None and not recordings[0].non_finite:
            self.confirmed = setup.intervention
        if candidate is None:
            self._tried, self._remaining = setup.intervention, remaining
        log.info("the fixes so far are %s", "not confirmed" if self.confirmed is None else "confirmed")
        return self.confirmed is not None

    def _add(self, causes: Sequence[Cause]) -> None:
        def key(cause: Cause) -> object:
            """An op is one cause whatever its fix, but one line may hold several RNGs."""
            return cause.finding.code, cause.finding.site, cause.finding.op or cause.fix

        for cause in causes:
            if key(cause) not in map(key, self.causes):
                log.info("found %s at %s", cause.finding.code, cause.finding.site or "no line")
                self.causes.append(cause)

    def _suspects(self) -> list[Suspect]:
        """Run the script twice to see its RNGs and what it takes in the order of completion, and list those."""
        if not self._rng_traces:
            traced = self._strict.recording(Instruments(trace_rng=True))
            self._rng_traces = self._experiments.repeat(traced, "look for unseeded RNGs")
        suspects = [suspect for rule in SUSPECT_RULES for suspect in rule(self._rng_traces)]
        log.info("suspects: %s", ", ".join(suspect.label for suspect in suspects) or "none")
        return suspects

    def _control_all(self, setup: Setup, suspects: Sequence[Suspect]) -> tuple[Setup, list[Recording]]:
        controlled = setup.plus(*(suspect.controlled for suspect in suspects))
        return controlled, self._experiments.repeat(controlled, "control all suspects")

    def _find_sources(self, zeroed: bool) -> None:
        """Ablate RNGs and completion order. With `zeroed`, also uninitialised memory and directory listings."""
        if self._zeroed:
            return
        self._zeroed = zeroed
        setup, suspects = self._strict, self._suspects()
        if zeroed:
            setup = setup.plus(ZEROS)
            suspects += listing_order.suspects(self._rng_traces)
        changes_anything = bool(suspects) or zeroed
        controlled, pair = self._control_all(setup, suspects) if changes_anything else (setup, self._rng_traces)
        if not pair:
            return
        baseline = Baseline.of(controlled, pair)
        if not changes_anything and self.baseline and not baseline.noise:
            return  # these two agreed by luck
        self._reordered = compare(*pair).reordered
        memory = list(uninitialized_memory.suspects(pair[0]))
        ablation = Ablation(self._experiments, setup, suspects + memory, baseline)
        uncontrolled = first_divergence(*self._rng_traces) if self._rng_traces else None
        if len(suspects) == 1 and uncontrolled and not zeroed and not baseline.noise:
            ablation.blame(suspects[0], uncontrolled)  # the traced runs were its ablation
            ablation.run()
        else:
            ablation.run(suspects, memory)
        self.baseline = ablation.baseline
        self._add(ablation.causes)

    def _explain_noise(self, baseline: Baseline, noise: Difference) -> None:
        """Find out why the runs diverge even in strict mode with all suspects controlled."""
        replayed = self._experiments.attempt(*nondeterministic_op.replay_of(baseline.setup, noise))
        self._add(nondeterministic_op.causes_in(replayed, strict=baseline.setup.mode == Mode.DETERMINISTIC))
        if any(replayed.events(kind) for kind in (OpDiffered, OpRefused)):
            return
        self._find_sources(zeroed=True)
        if self.baseline and self.baseline.noise:
            self._locate(self.baseline.setup, self.baseline.noise)

    def _find_hash_order(self, offsets: Sequence[int]) -> None:
        if self.baseline and not any(cause.finding.code == Code.HASH_ORDER for cause in self.causes):
            self._add(hash_order.investigate(self._experiments, self.baseline, offsets))

    def _find_ops(self) -> None:
        if self._remaining:
            replay = nondeterministic_op.replay_of(with_fixes(self.causes), self._remaining)
            self._add(nondeterministic_op.causes_in(self._experiments.attempt(*replay), strict=False))

    def _find_autotuning(self) -> None:
        for candidate in autotuning.candidates(self._sample):
            if self._confirm(candidate.fix):
                self._add([candidate])
                return

    def _locate_remaining(self) -> None:
        if self._remaining:
            self._locate(with_fixes(self.causes), self._remaining)

    def _locate(self, setup: Setup, difference: Difference) -> None:
        unit = self._sample.trainer.unit or StepUnit.OPTIMIZER
        self._add([unexplained.locate(self._experiments, setup, difference, unit, self._reordered)])
