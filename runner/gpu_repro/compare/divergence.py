"""`compare`: the one comparison of runs, for repeats, experiments, commits, cases and resumed runs alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpu_repro.compare import pooled_work, saved_files, training_steps, written_metrics
from gpu_repro.compare.difference import Difference, earliest
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.run_folder import Recording

# Each yields whatever is not the same in its part of two recordings.
PARTS_OF_A_TEST = (training_steps.evidence_in, pooled_work.evidence_in, saved_files.in_saves)
PARTS_OF_A_RUN = (saved_files.in_outputs, written_metrics.evidence_in)


@dataclass(frozen=True)
class Comparison:
    """How runs differ. Both fields are empty if they are identical."""

    differences: tuple[Difference, ...] = ()
    not_compared: tuple[NotCompared, ...] = ()

    @property
    def first(self) -> Difference | None:
        """Where the runs diverge, if they do."""
        return earliest(difference for difference in self.differences if not difference.is_clue)

    @property
    def inputs(self) -> Difference | None:
        """The first difference in the initial weights, the data or the number of steps."""
        return earliest(difference for difference in self.differences if difference.is_input)

    @property
    def reordered(self) -> bool:
        """Whether the runs have the same batches, in another order."""
        return any(difference.reordered for difference in self.differences)


def compare(one: Recording, *others: Recording, policy: Policy | None = None) -> Comparison:
    """Compare one run with each of the others. By default they are repeats, under their spec's `ignore`."""
    policy = policy or Policy(one.request.spec.ignore)
    evidence = dict.fromkeys(item for other in others for item in _evidence(one, other, policy))
    return Comparison(
        tuple(replace(item, without_steps=not one.has_steps) for item in evidence if isinstance(item, Difference)),
        tuple(item for item in evidence if isinstance(item, NotCompared)),
    )


def _evidence(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Compare each pytest test by itself, and then what the whole run wrote. Any other script is like one test."""
    steps_before = 0
    for test in (None, *{**one.tests, **other.tests}):
        ours, theirs = one.of_test(test), other.of_test(test)
        if test and policy.sides_differ and ours.has_steps != theirs.has_steps:
            yield NotCompared(test, "only one side has this test")
            continue
        for item in (item for part in PARTS_OF_A_TEST for item in part(ours, theirs, policy)):
            if test and isinstance(item, Difference):
                item = replace(item, test=test, steps_before=steps_before + item.steps_before)
            yield item
        steps_before += ours.step_count
    for part in PARTS_OF_A_RUN:
        yield from part(one, other, policy)
