"""A `Difference`: at which step and in what two runs differ, and how to say that."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpu_repro.probe.protocol import StrEnum
from gpu_repro.recording.process_record import AT_EXIT


class Aspect(StrEnum):
    """What can differ between two runs, in the order in which it comes about within a step."""

    INITIAL = "initial"
    BATCH = "batch"
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENTS = "gradients"
    WEIGHTS = "weights"
    FINAL = "final"
    SAVED = "saved"
    METRIC = "metric"
    FILE = "file"
    CALLS = "calls"
    LENGTH = "length"
    PROCESSES = "processes"


WRITTEN = (Aspect.SAVED, Aspect.METRIC, Aspect.FILE)

DESCRIPTIONS = {
    Aspect.INITIAL: "the initial weights",
    Aspect.BATCH: "the batch",
    Aspect.OUTPUT: "a model's output",
    Aspect.LOSS: "the loss",
    Aspect.GRADIENTS: "the gradients",
    Aspect.WEIGHTS: "the weights",
    Aspect.FINAL: "the weights at exit",
    Aspect.SAVED: "a checkpoint",
    Aspect.METRIC: "a metric",
    Aspect.FILE: "an output file",
    Aspect.CALLS: "the sequence of calls",
    Aspect.LENGTH: "the number of steps",
    Aspect.PROCESSES: "the number of training processes",
}

NAMED_DESCRIPTIONS = {
    Aspect.SAVED: "{}",
    Aspect.FILE: "{}",
    Aspect.INITIAL: "the initial value of {}",
    Aspect.OUTPUT: "the output of {}",
    Aspect.GRADIENTS: "the gradient of {}",
    Aspect.WEIGHTS: "the weight {}",
    Aspect.FINAL: "{} at exit",
    Aspect.METRIC: "the metric {}",
}


@dataclass(frozen=True)
class Difference:
    """One point at which two runs differ."""

    step: int
    part: Aspect
    name: str | None = None  # of the tensor, metric or file
    others: int = 0  # further tensors that differ in the same aspect
    rank: int | None = None
    after_last_step: bool = False
    without_steps: bool = False  # we saw no steps, so `step` means nothing
    steps_before: int = 0  # taken by the processes that came before the one in which `step` counts
    is_input: bool = False  # it is in the start, the data or the length, which no tolerance excuses
    is_clue: bool = False  # it may explain another difference, and is not itself where the runs diverge
    reordered: bool = False  # the runs have the same batches, in another order
    ignorable_as: str | None = None  # the name for an `ignore` entry that would excuse it
    test: str | None = None  # under pytest

    @property
    def overall_step(self) -> int:
        """The step, counted over all successive processes and tests."""
        return self.steps_before + self.step

    @property
    def shown_step(self) -> int:
        """The step as reports count it: each test starts again."""
        return self.step if self.test else self.overall_step

    @property
    def order(self) -> tuple[int, int]:
        """A sort key that puts first the difference that came about first."""
        return self.overall_step + self.after_last_step, list(Aspect).index(self.part)

    def where(self) -> str:
        """Say when and in what the runs differ, as in "at step 3, in the loss"."""
        return f"in {self.describe()}" if self.without_steps else f"at step {self.shown_step}, in {self.describe()}"

    def describe(self) -> str:
        """Say what differs, as in "the gradient of fc.weight and 2 more, on rank 1"."""
        text = NAMED_DESCRIPTIONS[self.part].format(self.name) if self.name else DESCRIPTIONS[self.part]
        if self.others:
            text += f" and {self.others} more"
        if self.after_last_step and self.part not in (*AT_EXIT, Aspect.METRIC, Aspect.FILE):
            text += " after the last step"
        if self.rank is not None:
            text += f", on rank {self.rank}"
        return f"{text}, in {self.test}" if self.test else text


def earliest(differences: Iterable[Difference | None]) -> Difference | None:
    """Return the difference that came about first, if there is any."""
    return min(filter(None, differences), key=lambda difference: difference.order, default=None)
