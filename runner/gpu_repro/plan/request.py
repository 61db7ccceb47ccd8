"""What the user asked for: with the recordings, it is all that a verdict depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_repro.model.report import Shard
from gpu_repro.plan.runs import Case
from gpu_repro.plan.shards import case_numbers
from gpu_repro.spec.model import Spec


@dataclass(frozen=True)
class BaseCommit:
    """The commit that --against names."""

    ref: str
    commit: str = ""  # empty if `ref` could not be found
    unusable: str | None = None  # why it cannot be run
    untested: tuple[str, ...] = ()  # parts of the change that both sides share, such as new requirements
    # In the request of one case: the versions that differ between the base's environment and the head's.
    packages: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """A spec, and what the command line adds to it."""

    spec: Spec
    command: str  # how to repeat this check
    commit: str | None = None
    needs_gpu: bool = False
    matrix_size: int = 1  # the cases of the whole spec, of which a shard checks only some
    shard: Shard | None = None
    base: BaseCommit | None = None

    @property
    def case_numbers(self) -> Sequence[int]:
        return case_numbers(self.shard) if self.shard else range(1, self.matrix_size + 1)

    def for_case(self, case: Case) -> "Request":
        """The same request with a spec that holds only this case, as a run folder stores it."""
        environment = self.spec.environments[case.number - 1]
        return replace(self, spec=replace(self.spec, cases=(case.values,), environments=(environment,)))
