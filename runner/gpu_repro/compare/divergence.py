"""`compare`: the one comparison of runs, for repeats, experiments and base commits alike."""

from dataclasses import dataclass, replace

from gpu_repro.compare import pooled_work, saved_files, training_steps, written_metrics
from gpu_repro.compare.difference import Difference, earliest
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.run_folder import Recording

# Each has `evidence_in(one, other, policy)`, which yields whatever is not the same in its part of two recordings.
PARTS = (training_steps, pooled_work, saved_files, written_metrics)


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
    evidence = dict.fromkeys(
        item for other in others for part in PARTS for item in part.evidence_in(one, other, policy)
    )
    return Comparison(
        tuple(replace(item, without_steps=not one.has_steps) for item in evidence if isinstance(item, Difference)),
        tuple(item for item in evidence if isinstance(item, NotCompared)),
    )
