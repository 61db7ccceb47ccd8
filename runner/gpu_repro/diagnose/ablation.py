"""Ablation: find the fewest suspects that must be controlled for runs to agree, and rule out luck."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_repro.compare.difference import Difference
from gpu_repro.diagnose.experiments import THE_END, Experiment, Experiments, Point, Setup
from gpu_repro.diagnose.rule import Cause, Divergence
from gpu_repro.probe.protocol.settings import Instruments
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some

LUCK, LUCK_IF_UNMOVED = 0.05, 0.01  # the largest probability that we put down to something other than luck
MOST_RUNS = 6  # with a suspect controlled, and without
IsEnough = Callable[[Sequence[Cause], Sequence[Cause]], bool]  # gets those that stay controlled, and the others


def fewest(suspects: Sequence[Cause], is_enough: IsEnough) -> list[Cause]:
    """Bisect for those that are needed, given that all are enough and none are not.

    Earlier ones are released first and stay so. If controlling either of two is enough, the later is kept.
    """
    kept = list(suspects)

    def release(group: Sequence[Cause]) -> None:
        nonlocal kept
        rest = [suspect for suspect in kept if suspect not in group]
        if rest and is_enough(rest, group):
            kept = rest
        elif len(group) > 1:
            release(group[: len(group) // 2])
            release(group[len(group) // 2 :])

    release(suspects)
    return kept


def ablate(divergence: Divergence, suspects: Sequence[Cause], instruments: Instruments | None = None) -> list[Cause]:
    """Return the suspects that make these runs differ. `instruments` are for the two runs that control them all."""
    experiments = divergence.experiments

    def controlling(group: Sequence[Cause], purpose: str, runs: int = 1) -> Experiment:
        return divergence.experiment(divergence.setup.plus(*(one.control for one in group)), purpose, runs)

    control_all = controlling(suspects, "all possible causes removed", runs=2)
    steady = experiments.run(control_all._replace(setup=control_all.setup.recording(instruments or Instruments())))
    if not steady or (until := _shown_until(experiments, steady)) <= divergence.first.order:
        return []
    earlier = experiments.long_enough(divergence.runs, control_all)  # a shorter run would pass for one that agrees
    without: dict[int, _Group] = {}  # by a suspect's id: the runs that differed when it was released

    def is_enough(rest: Sequence[Cause], released: Sequence[Cause]) -> bool:
        nonlocal steady
        experiment = controlling(rest, f"testing {some([suspect.label for suspect in released], 1)}")
        runs = [*steady, *one] if (one := experiments.run(experiment)) else []
        if runs and experiments.agree_until(runs) < until:  # it may be steady at a value that is not ours
            runs = experiments.run(experiment._replace(runs=2))
        if runs and experiments.agree_until(runs) >= until:
            steady = runs
            return True
        without[id(released[0])] = _Group(experiments, experiment, runs)
        return False

    kept, causes = fewest(suspects, is_enough), []
    controlled = _Group(experiments, controlling(kept, "confirming the cause"), steady)
    if len(kept) == 1:
        without[id(kept[0])] = _Group(experiments, controlling([], "repeat the difference"), earlier)
    for suspect in kept:
        varying = without[id(suspect)]
        first = experiments.first_difference(varying.runs) if varying.runs else None
        if first and _is_no_luck(controlled, varying, earlier, until):
            evidence = f"The cause is confirmed: runs diverge {first.where()}, and agree when we hold it fixed."
            causes.append(replace(suspect.with_evidence(evidence), cured_until=until))
        elif experiments.agree_until(controlled.runs) >= until:
            divergence.doubts.append(f"Runs agreed with {suspect.label} controlled, but that may have been luck.")
    return causes if experiments.agree_until(controlled.runs) >= until else []


def provoke(
    experiments: Experiments,
    baseline: Sequence[Recording],
    change: Experiment,
    suspects_in: Callable[[Recording], Sequence[Cause]],
) -> tuple[Difference, list[Cause]] | None:
    """See whether a change that should not matter, such as another hash seed, moves the result of the baseline's runs.

    If it does, and each time in the same way, return where, and the suspects whose control makes it not matter.
    """
    moved = experiments.run(change)
    first = experiments.first_difference([baseline[0], *moved]) if moved else None
    if first is None or experiments.agree_until(baseline) <= first.order:
        return None
    twice = experiments.run(change._replace(purpose="repeat the experiment", runs=2))
    if not twice or (until := experiments.agree_until(twice)) <= first.order:
        return None
    until = min(until, experiments.agree_until(baseline))
    sides = (Setup.of(baseline[0].run), replace(change.setup, instruments=baseline[0].run.instruments))

    def is_enough(group: Sequence[Cause], released: Sequence[Cause] = ()) -> bool:
        purpose = f"testing {some([suspect.label for suspect in group], 1)}"
        controls = [suspect.control for suspect in group]
        pair = experiments.run(*(Experiment(side.plus(*controls), purpose, change.steps) for side in sides))
        return bool(pair) and experiments.agree_until(pair) >= until

    suspects = suspects_in(moved[0])
    return first, fewest(suspects, is_enough) if suspects and is_enough(suspects) else []


class _Group:
    """Runs that are alike in whether a suspect is controlled, and the experiment that makes more of them."""

    def __init__(self, experiments: Experiments, experiment: Experiment, runs: Sequence[Recording]) -> None:
        self.experiments, self._experiment, self.runs = experiments, experiment, list(runs)

    def one_more(self) -> Experiment:
        own = sum(Setup.of(run.run) == self._experiment.setup for run in self.runs)
        return self._experiment._replace(runs=own + 1)

    def add(self, found: Sequence[Recording]) -> bool:
        new = [run for run in found if all(run is not known for known in self.runs)]
        self.runs += new
        return bool(new)


def _shown_until(experiments: Experiments, runs: Sequence[Recording]) -> Point:
    """Return how far these runs agree, and no further than they went."""
    ends = [(run.step_count + 1, 0) if run.stopped else THE_END for run in runs]
    return min(experiments.agree_until(runs), *ends)


def _is_no_luck(controlled: _Group, without: _Group, earlier: Sequence[Recording], until: Point) -> bool:
    """Add runs to both groups until luck is ruled out, the controlled ones differ, or there are too many."""
    experiments = controlled.experiments
    while experiments.agree_until(controlled.runs) >= until:
        # A source that reaches the model gives another result once we control it. A race that spares a run does not.
        unmoved = any(experiments.agree_until([controlled.runs[0], run]) >= until for run in (*without.runs, *earlier))
        chance = chance_of_luck(len(controlled.runs), len(without.runs), max(_most_alike(without, until), unmoved))
        if chance <= (LUCK_IF_UNMOVED if unmoved else LUCK):
            return True
        smallest = min(len(controlled.runs), len(without.runs))
        growing = [group for group in (controlled, without) if len(group.runs) == smallest < MOST_RUNS]
        more = [group.one_more() for group in growing]
        experiments.prepare(*more)
        if not more or not all(group.add(experiments.run(one)) for group, one in zip(growing, more, strict=True)):
            break
    return False


def _most_alike(group: _Group, until: Point) -> int:
    """Return the size of the largest set of equal runs, or 0 if no two are equal."""
    agree_until = group.experiments.agree_until
    most = max(sum(a is b or agree_until([a, b]) >= until for b in group.runs) for a in group.runs)
    return most if most > 1 else 0


def chance_of_luck(controlled: int, uncontrolled: int, alike: int) -> float:
    """Fisher's exact test: the chance that only uncontrolled runs stray, if the control does nothing."""
    return math.comb(alike + controlled, controlled) / math.comb(uncontrolled + controlled, controlled)
