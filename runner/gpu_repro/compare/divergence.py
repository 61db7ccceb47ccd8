"""Compare runs step by step."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from gpu_repro.compare.saved_results import mismatches
from gpu_repro.recording.process_record import AT_EXIT, Process, Step
from gpu_repro.recording.run_folder import Recording

PARTS = {
    "initial": "the initial weights",
    "batch": "the batch",
    "output": "a forward pass without gradients",
    "loss": "the loss",
    "gradients": "the gradients",
    "weights": "the weights",
    "final": "the weights at exit",
    "saved": "a checkpoint",
    "metric": "a metric",
    "file": "an output file",
    "calls": "the sequence of calls",
    "length": "the number of steps",
    "processes": "the number of training processes",
}
POOL_WORK = ("batch", "output", "loss", "gradients")
NAMED_PARTS = {
    "saved": "{}",
    "file": "{}",
    "initial": "the initial value of {}",
    "gradients": "the gradient of {}",
    "weights": "the weight {}",
    "final": "{} at exit",
    "metric": "the metric {}",
}


@dataclass(frozen=True)
class Difference:
    step: int
    part: str
    name: str | None = None
    others: int = 0  # further tensors that differ in the same part
    rank: int | None = None
    after_last_step: bool = False
    stepless: bool = False  # we saw no steps, so `step` means nothing

    @property
    def order(self) -> tuple[int, int]:
        return self.step + self.after_last_step, list(PARTS).index(self.part)

    def where(self) -> str:
        return f"in {self.describe()}" if self.stepless else f"at step {self.step}, in {self.describe()}"

    def describe(self) -> str:
        text = NAMED_PARTS[self.part].format(self.name) if self.name else PARTS[self.part]
        text += f" and {self.others} more" if self.others else ""
        text += " after the last step" if self.after_last_step and self.part not in (*AT_EXIT, "metric", "file") else ""
        return text + (f", on rank {self.rank}" if self.rank is not None else "")


@dataclass(frozen=True)
class Comparison:
    first: Difference | None = None
    inputs: Difference | None = None  # the first that no tolerance excuses: in the start, the data or the length
    reordered: bool = False  # the same batches, in another order


def compare(one: Recording, *others: Recording) -> Comparison:
    """By their steps and, where those agree, by the metrics and files that they wrote."""
    steps = compare_steps(one, *others)
    if steps.first is not None:
        return steps
    written = (mismatch for other in others for mismatch in mismatches(one, other))
    return Comparison(earliest([Difference(*m, after_last_step=True, stepless=not one.trainers) for m in written]))


def compare_steps(one: Recording, *others: Recording) -> Comparison:
    pairs = [pair for other in others for pair in _compare_runs(one, other)]
    return Comparison(
        earliest([pair.first for pair in pairs]),
        earliest([pair.inputs for pair in pairs]),
        any(pair.reordered for pair in pairs),
    )


def _compare_runs(one: Recording, other: Recording) -> list[Comparison]:
    ours, theirs = one.trainers, other.trainers
    if _pool_work(ours) == _pool_work(theirs):
        ours, theirs = (tuple(process for process in side if not process.pooled) for side in (ours, theirs))
    if len(ours) != len(theirs):
        return [Comparison(Difference(0, "processes"), Difference(0, "processes"))]
    return [_compare_processes(a, b) for a, b in zip(ours, theirs, strict=True)]


def _pool_work(processes: Sequence[Process]) -> Counter[str]:
    """What a pool's workers did between them, whichever of them got which task."""
    steps = (step for process in processes if process.pooled for step in process.steps())
    return Counter(entry.digest for step in steps for entry in step.entries if entry.kind in POOL_WORK)


def earliest(differences: Iterable[Difference | None]) -> Difference | None:
    return min(filter(None, differences), key=lambda difference: difference.order, default=None)


def _compare_processes(one: Process, other: Process) -> Comparison:
    first = inputs = loader = None
    shared = min(one.step_count, other.step_count)
    equal_length = one.step_count == other.step_count
    balance: Counter[str] = Counter()
    for number, (a, b) in enumerate(zip(one.steps(), other.steps(), strict=False)):
        if number > shared and not equal_length:
            break
        step, after = min(number, shared), number > shared
        if loader is None and a.loader != b.loader:
            loader = Difference(step, "batch", after_last_step=after)
        if first is None and (found := _in_step(one, a, other, b, step)):
            # Labels often bypass the model, so a batch that differs only there shows first in the loss.
            first = replace(loader if loader and found.part == "loss" else found, step=step, after_last_step=after)
            inputs = first if number == 0 else None
        if a.digests("initial") != b.digests("initial"):
            inputs = inputs or Difference(step, "initial")
        if a.digests("batch") != b.digests("batch"):
            inputs = inputs or Difference(step, "batch", after_last_step=after)
        if a.data != b.data:
            balance.update(a.data)
            balance.subtract(b.data)
    if not equal_length:
        length = Difference(shared + 1, "length")
        first, inputs = first or length, inputs or length
    if first is None:
        return Comparison()  # whatever differed in the loader never reached the model
    rank, inputs = one.role.get("rank"), earliest([inputs, loader])
    reordered = bool(balance) and not any(balance.values())
    return Comparison(replace(first, rank=rank), inputs and replace(inputs, rank=rank), reordered)


def _in_step(one: Process, a: Step, other: Process, b: Step, number: int) -> Difference | None:
    # An evaluation that goes by the clock falls on other steps in each run, and trains nothing.
    skipped = AT_EXIT if len(a.of_kind("output")) == len(b.of_kind("output")) else (*AT_EXIT, "output")
    for x, y in zip_longest(*([e for e in step.entries if e.kind not in skipped] for step in (a, b))):
        if x is None or y is None or x.kind != y.kind:
            return Difference(number, "calls")
        if x.digest != y.digest:
            if not (x.names and y.names):
                return Difference(number, x.kind)
            if found := _named(x.kind, one.fingerprints(x), other.fingerprints(y), number):
                return found
            if x.kind != "weights" or x.names == y.names:
                return Difference(number, x.kind)
    at_exit = (_named(kind, _by_name(one, a, kind), _by_name(other, b, kind), number) for kind in AT_EXIT)
    return next(filter(None, at_exit), None)


def _by_name(process: Process, step: Step, kind: str) -> dict[str, int]:
    return {name: value for entry in step.of_kind(kind) for name, value in process.fingerprints(entry).items()}


def _named(kind: str, one: dict[str, int], other: dict[str, int], number: int) -> Difference | None:
    # Only tensors that both runs have: when a discarded module is collected is not the script's result.
    names = [name for name in one if name in other and one[name] != other[name]]
    if not names:
        return None
    # The backward pass reaches the last parameter first.
    return Difference(number, kind, names[-1 if kind == "gradients" else 0], len(names) - 1)
