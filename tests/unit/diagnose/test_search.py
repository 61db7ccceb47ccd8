"""The search with the real rules and the real patch, against scripts that are only simulated."""

import itertools
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from gpu_repro.compare.agreement import ComparedRuns, RunsAgreement
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.diagnose import experiments
from gpu_repro.diagnose.ablation import chance_of_luck, fewest
from gpu_repro.diagnose.patching import Patcher
from gpu_repro.diagnose.rules import all_rules
from gpu_repro.diagnose.search import Search
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode
from gpu_repro.plan.modes import intervention_for
from gpu_repro.plan.runs import Case, Run
from gpu_repro.probe.protocol.events import OpDiffered, StreamCreated, StreamRace, UnseededPrivateRng
from gpu_repro.probe.protocol.settings import STRICT, Site, Source, StepUnit

STEPS = 20
SOURCE = "import numpy as np\nimport torch\n" + "".join(
    f"rng{line} = np.random.default_rng()\n" for line in range(3, 12)
)


@dataclass(frozen=True)
class Part:
    """Something in the script that changes a step's result in a share of the runs."""

    line: int = 0
    step: int = 1
    share: float = 1.0
    aspect = Aspect.BATCH

    @property
    def site(self):
        return Site("train.py", self.line)

    def is_free(self, run, source):
        return True

    def events(self, run):
        return []


class Race(Part):
    """We can neither see nor control it."""


class Rng(Part):
    def is_free(self, run, source):
        is_edited = f"rng{self.line} = np.random.default_rng()" not in source
        return not is_edited and Source.PRIVATE_RNG.at(self.site) not in run.intervention.controls

    def events(self, run):
        return [UnseededPrivateRng("numpy.random.default_rng", site=self.site)]


class Order(Rng):
    """It swaps two batches or not, so runs in which it strays at the same step are alike there."""


class HiddenRng(Rng):
    """The edit that looks right changes nothing."""

    def is_free(self, run, source):
        return super().is_free(run, SOURCE)


class Op(Part):
    aspect = Aspect.GRADIENTS

    def is_free(self, run, source):
        return STRICT not in run.intervention.flags and "use_deterministic_algorithms(True)" not in source

    def events(self, run):
        is_seen = run.instruments.replay_ops and self.is_free(run, SOURCE)
        return [OpDiffered("aten::index_add", None, False, site=self.site)] * is_seen


class RareOp(Op):
    def events(self, run):
        return super().events(run) if run.instruments.suspect_op else []


class UnseenOp(Op):
    def events(self, run):
        return []


class MissingWait(Part):
    def is_free(self, run, source):
        return not run.intervention.waits_for_gpu

    def events(self, run):
        race = StreamRace("aten::addmm", False, "aten::copy_", True, Site("train.py", 3), site=self.site)
        return [StreamCreated(), *[race] * run.instruments.check_streams]


class Script:
    """A fake executor. `batches` lists the runs that were asked for together."""

    def __init__(self, *parts, seed=0, on_gpu=False):
        self.parts, self.on_gpu, self.batches = parts, on_gpu, []
        self._random, self._numbers = random.Random(seed), itertools.count()

    def execute(self, runs):
        self.batches += [runs] if runs else []
        return list(map(self._record, runs))

    def _record(self, run):
        source, steps = SOURCE, run.steps or STEPS
        for edit in sorted(run.intervention.edits, reverse=True):
            source = source[: edit.offset] + edit.text + source[edit.offset + edit.length :]
        strays = [part for part in self.parts if part.is_free(run, source) and self._random.random() < part.share]
        events = [event for part in self.parts for event in part.events(run)]
        return SimpleNamespace(
            run=run,
            strays=[part for part in strays if part.step <= steps],
            folder=str(next(self._numbers)),
            ok=True,
            stopped=steps < STEPS,
            step_count=min(steps, STEPS),
            has_steps=True,
            on_gpu=self.on_gpu,
            non_finite=False,
            script="train.py",
            versions={"torch": "2.11.0"},
            trainer=SimpleNamespace(unit=StepUnit.OPTIMIZER, flags={}),
            trainers=(),
            processes=(),
            events=lambda kind: [event for event in events if isinstance(event, kind)],
        )

    def search(self):
        plan = [Run(Case(1, "", {}), mode, 1, "run", intervention_for(mode, {}), None) for mode in DECIDING_MODES]
        runs = {run.mode: self.execute([run, run]) for run in plan}
        compared = ComparedRuns(runs, dict.fromkeys(runs, RunsAgreement(Agreement.DIVERGED)))
        self.batches.clear()
        made = experiments.Experiments(plan[0], self.execute, [one for found in runs.values() for one in found])
        strictest = experiments.Setup(Mode.DETERMINISTIC, intervention_for(Mode.DETERMINISTIC, {}))
        search = Search(made, compared, strictest, Patcher(made, lambda _: SOURCE.encode(), 2), all_rules())
        search.run()
        return search

    @property
    def run_count(self):
        return sum(map(len, self.batches))


@pytest.fixture(autouse=True)
def simulated_comparison(monkeypatch):
    def differences(one, other):
        alike = {part for part in one.strays if isinstance(part, Order) and part in other.strays}
        parts = [part for part in (*one.strays, *other.strays) if part not in alike]
        return [Difference(part.step, part.aspect, is_input=part.aspect == Aspect.BATCH) for part in parts]

    monkeypatch.setattr(experiments, "differences", differences)


def blamed(search):
    return sorted((cause.finding.code, cause.finding.line) for cause in search.causes)


def test_one_rng_takes_three_pairs_of_runs_and_experiments_stop_after_its_step():
    script = Script(Rng(3, step=5))
    search = script.search()
    assert (blamed(search), search.patch.confirmed_by) == ([("unseeded-rng", 3)], 2)
    assert [[run.steps for run in batch] for batch in script.batches] == [[6, 6], [6, 6], [None, None]]


def test_the_patched_runs_get_nothing_but_the_edits():
    search = Script(Rng(3), Op(4)).search()
    assert (blamed(search), search.patch.confirmed_by) == ([("nondeterministic-op", 4), ("unseeded-rng", 3)], 2)
    for recording in search.patch.runs:
        changed = {name for name, value in vars(recording.run.intervention).items() if value}
        assert (recording.run.mode, changed) == (Mode.AS_WRITTEN, {"edits"})


@pytest.mark.parametrize("seed", range(20))
def test_among_many_rngs_exactly_those_that_reach_the_model_are_blamed(seed):
    chooser = random.Random(seed)
    guilty = sorted(chooser.sample(range(3, 12), chooser.randint(1, 3)))
    parts = [Rng(line, chooser.choice([1, 1, 9]), share=line in guilty) for line in range(3, 12)]
    search = Script(*parts).search()
    assert (blamed(search), search.patch.confirmed_by) == ([("unseeded-rng", line) for line in guilty], 2)


def test_an_edit_that_does_not_help_is_not_offered_and_the_cause_still_stands():
    search = Script(HiddenRng(3)).search()
    assert (blamed(search), search.patch) == ([("unseeded-rng", 3)], None)


def test_on_a_gpu_an_op_is_named_and_its_patch_confirmed_in_one_batch_of_runs():
    script = Script(Op(4), Rng(3, share=0), on_gpu=True)
    search = script.search()
    assert (blamed(search), search.patch.confirmed_by) == ([("nondeterministic-op", 4)], 2)
    assert [len(batch) for batch in script.batches] == [3]


def test_a_race_that_two_calls_do_not_show_is_named_after_one_more_run():
    script = Script(RareOp(4), on_gpu=True)
    search = script.search()
    assert (blamed(search), search.patch.confirmed_by) == ([("nondeterministic-op", 4)], 2)
    assert [len(batch) for batch in script.batches] == [3, 1]


def test_strict_mode_is_confirmed_even_if_no_op_can_be_named():
    script = Script(UnseenOp(4), on_gpu=True)
    search = script.search()
    assert (blamed(search), search.patch.confirmed_by) == ([("nondeterministic-op", None)], 2)
    assert not any(run.instruments.trace_python or run.instruments.list_sets for runs in script.batches for run in runs)


@pytest.mark.parametrize(("share", "expected"), [(1, [("stream-race", 5)]), (0, [("unseeded-rng", 3)])])
def test_a_missing_wait_counts_only_if_it_does_harm(share, expected):
    script = Script(MissingWait(5, share=share), Rng(3, share=1 - share), on_gpu=True)
    assert (blamed(script.search()), len(script.batches) == 1) == (expected, bool(share))


@pytest.mark.parametrize("innocents", [1, 3])
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_a_race_hardly_ever_gets_an_innocent_line_blamed(share, innocents):
    parts = [Race(share=share), *(Rng(3 + number, share=0) for number in range(innocents))]
    searches = [Script(*parts, seed=seed).search() for seed in range(100)]
    assert sum(any(cause.finding.line for cause in search.causes) for search in searches) <= 2
    assert any(("unexplained", None) in blamed(search) for search in searches)


@pytest.mark.parametrize("share", [0.2, 0.5])
def test_a_cause_that_often_spares_the_first_steps_gets_longer_runs(share):
    parts = [Order(3, step, share) for step in range(1, STEPS + 1)]
    searches = [Script(*parts, seed=seed).search() for seed in range(100)]
    assert sum(blamed(search) == [("unseeded-rng", 3)] for search in searches) >= 97


@pytest.mark.parametrize("seed", range(10))
def test_an_rng_is_still_found_before_a_later_race(seed):
    search = Script(Rng(3), Race(step=9), seed=seed).search()
    assert (blamed(search), search.patch.confirmed_by) == ([("unexplained", None), ("unseeded-rng", 3)], 0)


def test_the_bisection_keeps_the_later_of_two_that_would_each_do():
    assert fewest("abcdefgh", lambda rest, _: "c" in rest and ("a" in rest or "f" in rest)) == ["c", "f"]


def test_the_chance_of_luck_is_that_of_fishers_exact_test():
    from scipy.stats import fisher_exact

    assert chance_of_luck(4, 6, 2) == pytest.approx(fisher_exact([[4, 0], [2, 4]], alternative="greater").pvalue)
