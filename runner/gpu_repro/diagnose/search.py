"""Search for the causes of runs that diverge, until a patch makes them agree or nothing more can be controlled.

Each round takes runs that still differ with the causes so far controlled: in deterministic mode if they do there, and
else as written. Where they first differ decides which rules look first.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gpu_repro.compare.agreement import RUNS_AGAINST_LUCK, ComparedRuns
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.diagnose import python_sources
from gpu_repro.diagnose.experiments import Experiment, Experiments, Setup, first_divergence
from gpu_repro.diagnose.patching import Attempt, Patcher
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule
from gpu_repro.diagnose.rules import listing_order, nondeterministic_op, uninitialized_memory
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode
from gpu_repro.probe.protocol.events import StreamCreated
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some

log = logging.getLogger(__name__)

MOST_ROUNDS = 8
AS_WRITTEN = Setup(Mode.AS_WRITTEN)
RARE_RACE_RUNS = (12, 20, 28)  # how many runs as written there are after each batch that looks for a rare race
RARE_RACE_SECONDS = 400  # that those runs may take in sum


class Search:
    """`run` fills in the public attributes as it goes, so they hold what was found if it is cut short."""

    def __init__(
        self,
        experiments: Experiments,
        compared: ComparedRuns,
        strictest: Setup,
        patcher: Patcher,
        rules: Sequence[Rule],
    ) -> None:
        self._experiments = experiments
        self._compared = compared
        self._strictest = strictest
        self._patcher = patcher
        self._rules = rules
        self._written = self._made(AS_WRITTEN)
        self._disproved: list[Cause] = []
        self.causes: list[Cause] = []
        self.patch: Attempt | None = None

    def run(self) -> None:
        non_finite = any(run.non_finite for run in self._made(self._strictest))
        if non_finite:  # strict mode fills new memory with NaN
            self._add(uninitialized_memory.find_reads(self._experiments, self._strictest))
        self._add(nondeterministic_op.refused_and_varying(self._experiments.made))
        for _ in range(MOST_ROUNDS):
            if not self._explain(self._next_divergence()):
                break
        self._rule_out_lucky_agreement()
        if non_finite and all(cause.finding.code != Code.UNINITIALIZED_MEMORY for cause in self.causes):
            self._add(uninitialized_memory.find_reads(self._experiments, self._controlled(self._strictest)))
        self._name_ops_as_written()
        rare_races = self._find_rare_races()
        self._add(rare_races)
        steady = self._strictest if self._made(self._strictest) else AS_WRITTEN
        self._add(listing_order.find_reliance(self._experiments, self._steady(steady)))
        self.patch = self._patcher.best(self.causes)
        if rare_races:  # last, so that a short budget goes to the patch
            evidence = self._provoke_rare_race()
            self.causes = [cause.with_evidence(evidence) if cause in rare_races else cause for cause in self.causes]

    def _explain(self, divergence: Divergence | None) -> bool:
        """Add the causes that the first rule with an answer gives. Returns whether another round can tell more."""
        ways = self._ways_to_look(divergence) if divergence else ()
        found = next(filter(None, (self._new(look()) for look in ways)), [])
        self._add(found)
        return bool(found) and all(cause.control or cause.finding.op for cause in found)

    def _rule_out_lucky_agreement(self) -> None:
        """Add deterministic runs if theirs agree, but nothing shows that this mode removes what varies as written.

        If they differ, a cause that was shown only against those runs, such as the hash seed, is dropped.
        """
        certain = [cause for cause in self.causes if cause.survives_strict or cause.only_by_fix or cause.finding.op]
        doubtful = [cause for cause in self.causes if cause not in certain and not cause.control]
        if not doubtful or self._compared.agreements[Mode.DETERMINISTIC].level != Agreement.BITWISE:
            return
        purpose, runs = "see whether more deterministic runs agree", RUNS_AGAINST_LUCK[Mode.DETERMINISTIC]
        if first := self._diverge(Experiment(self._steady(self._strictest), purpose, runs=runs)):
            evidence = [f"The first deterministic runs agreed by luck. Further ones diverge {first.where()}."]
            if dropped := [cause.label for cause in self.causes if cause not in (*certain, *doubtful)]:
                evidence.append(f"We had also suspected {some(dropped)}, but only from those first runs.")
            self.causes = certain + [replace(one.with_evidence(*evidence), survives_strict=True) for one in doubtful]

    def _made(self, setup: Setup) -> list[Recording]:
        return [run for run in self._experiments.made if Setup.of(run.run) == setup and run.ok and not run.run.warm]

    def _controlled(self, setup: Setup) -> Setup:
        return setup.plus(*(cause.control for cause in self.causes))

    def _steady(self, setup: Setup) -> Setup:
        """Control only what this setup leaves to vary, so that its earlier runs can serve again."""
        needed = (cause for cause in self.causes if cause.survives_strict or setup.mode == Mode.AS_WRITTEN)
        return setup.plus(*(cause.control for cause in needed))

    def _new(self, causes: Iterable[Cause]) -> list[Cause]:
        def key(cause: Cause) -> object:
            """An op is one cause however it was found, but one line may hold several RNGs."""
            return cause.finding.code, cause.finding.site, cause.finding.op or cause.control

        known = list(map(key, (*self.causes, *self._disproved)))
        return [cause for cause in causes if key(cause) not in known]

    def _add(self, causes: Iterable[Cause]) -> None:
        for cause in self._new(causes):
            log.info("found %s at %s", cause.finding.code, cause.finding.site or "no line")
            self.causes.append(cause)
            self._experiments.only_inputs |= cause.control is None and bool(cause.finding.op)

    def _is_cured_by(self, more: Sequence[Cause] = ()) -> bool:
        causes = [*self.causes, *more]
        return self._patcher.plan(causes).is_complete and bool(self._patcher.attempt(causes).confirmed_by)

    def _next_divergence(self) -> Divergence | None:
        """Return runs that differ although the causes so far are controlled."""
        experiments = self._experiments
        written = Experiment(self._controlled(AS_WRITTEN), "as written, with the causes controlled", runs=2)
        strict = Experiment(self._controlled(self._strictest), "deterministic, with the causes controlled", runs=2)
        if self._written:
            if self._written[0].on_gpu and self.causes and not any(cause.finding.op for cause in self.causes):
                experiments.prepare(written, strict)  # ops nearly always vary there until strict mode is in the patch
            elif self.causes and self._is_cured_by():
                return None
            if not self._diverge(written) and (self.causes or not self._made(strict.setup)):
                return None
        if (first := self._diverge(strict)) and self._retract(first):
            return self._next_divergence()
        experiment = strict if first else written
        if not (first := first or (self._diverge(written) if self._written else None)):
            return None
        runs = self._made(experiment.setup)
        if experiment is strict and not self.causes and self._adds_no_variation(first):
            runs += self._written
        return self._divergence(experiment.setup, runs, first)

    def _divergence(self, setup: Setup, runs: Sequence[Recording], first: Difference) -> Divergence:
        strictest, as_written = self._controlled(self._strictest), self._controlled(AS_WRITTEN)
        return Divergence(
            self._experiments, self._compared, setup, runs, first, strictest, as_written, self._is_cured_by
        )

    def _diverge(self, experiment: Experiment) -> Difference | None:
        is_usable = self._experiments.run(experiment)
        return self._experiments.first_difference(self._made(experiment.setup)) if is_usable else None

    def _adds_no_variation(self, first: Difference) -> bool:
        """Whether runs as written agree for as long as deterministic ones, and so count among them."""
        return bool(self._written) and self._experiments.agree_until(self._written) >= first.order

    def _retract(self, first: Difference) -> bool:
        """Drop the causes whose control should have kept these runs alike. The earlier ones agreed by luck."""
        wrong = [cause for cause in self.causes if cause.cured_until and first.order < cause.cured_until]
        self._disproved += wrong
        self.causes = [cause for cause in self.causes if cause not in wrong]
        return bool(wrong)

    def _ways_to_look(self, divergence: Divergence) -> Iterator[Callable[[], Iterable[Cause]]]:
        for area in (*self._areas_for(divergence), Area.ANYWHERE):
            if area == Area.PYTHON:
                yield partial(python_sources.investigate, divergence, self._rules, self._disproved)
            for rule in self._rules:
                if rule.investigate and rule.area == area:
                    yield partial(rule.investigate, divergence)

    def _areas_for(self, divergence: Divergence) -> list[Area]:
        """Order the areas by the evidence: where runs first differ, and whether deterministic mode cures that."""
        from_ops = divergence.may_be_an_op
        is_cured_gradient = divergence.first.part == Aspect.GRADIENTS and not divergence.is_strictest
        is_likely_an_op = from_ops and (divergence.sample.on_gpu or is_cured_gradient)
        if divergence.is_strictest and divergence.sample.events(StreamCreated):  # a side stream often loads the batch
            is_likely_an_op = True
        if is_likely_an_op:
            self._start_likely_experiments(divergence)
        if self._experiments.only_inputs:
            return [Area.PYTHON if divergence.is_strictest else Area.SWITCHES]
        if divergence.is_strictest:
            return [Area.OPS, Area.PYTHON] if is_likely_an_op else [Area.PYTHON, Area.OPS]
        if is_likely_an_op and self._is_cured_by([nondeterministic_op.unnamed(divergence)]):
            return [Area.OPS]
        return [Area.OPS, Area.SWITCHES, Area.PYTHON] if from_ops else [Area.SWITCHES, Area.OPS, Area.PYTHON]

    def _start_likely_experiments(self, divergence: Divergence) -> None:
        """Start-up is most of a short run, so runs that may prove needless cost less than waiting would."""
        likely = [one for rule in self._rules if rule.likely_experiments for one in rule.likely_experiments(divergence)]
        causes = [*self.causes, nondeterministic_op.unnamed(divergence)]
        if not divergence.is_strictest and (attempt := self._patcher.plan(causes)).is_complete:
            likely += self._patcher.experiments_for(causes, attempt)
        self._experiments.prepare(*likely)

    def _name_ops_as_written(self) -> None:
        """Where runs cannot be made to agree, running each op twice still finds those that strict mode would cure."""
        uncontrolled = [cause for cause in self.causes if cause.control is None]
        first = first_divergence(*self._written) if self._written and uncontrolled else None
        if first and (self._written[0].on_gpu or self._experiments.only_inputs):
            self._add(nondeterministic_op.replay(self._divergence(self._controlled(AS_WRITTEN), self._written, first)))

    def _find_rare_races(self) -> list[Cause]:
        """Run every op many times if the runs agree as written, but strict mode computes other bits.

        It has then replaced a kernel that PyTorch does not trust, whose race may strike one run in ten.
        """
        levels = {self._compared.agreements[mode].level for mode in DECIDING_MODES}
        if self.causes or levels != {Agreement.BITWISE} or not self._written[0].has_steps:
            return []
        first = first_divergence(self._written[0], *self._made(self._strictest)[:1])
        if first and (divergence := self._divergence(AS_WRITTEN, self._written, first)).may_be_an_op:
            return nondeterministic_op.rare_races(divergence)
        return []

    def _provoke_rare_race(self) -> str:
        """Add runs as written until one differs, which shows that the race reaches the result. Says what they did."""
        affordable = RARE_RACE_SECONDS / max(run.seconds for run in self._written)
        for runs in (runs for runs in RARE_RACE_RUNS if runs <= affordable):
            if self._diverge(Experiment(AS_WRITTEN, "see whether the race changes the result", runs=runs)):
                return f"Its race is rare: it took up to {runs} runs as written for one to differ."
        return f"Its race is rare: all {len(self._made(AS_WRITTEN))} runs as written agreed, but a longer one may not."
