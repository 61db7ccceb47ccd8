"""Compare runs step by step."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import zip_longest

from gpu_repro.records import Entry, Process, Step
from gpu_repro.results import Result

PARTS = {
    "initial": "the initial weights",
    "batch": "the batch",
    "output": "a forward pass without gradients",
    "loss": "the loss",
    "gradients": "the gradients",
    "weights": "the weights",
    "final": "the weights at exit",
    "metric": "a metric",
    "calls": "the sequence of calls",
    "length": "the number of steps",
    "processes": "the number of training processes",
}
NAMED_PARTS = {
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

    @property
    def order(self) -> tuple[int, int]:
        return self.step + self.after_last_step, list(PARTS).index(self.part)

    def where(self) -> str:
        return f"at step {self.step}, in {self.describe()}"

    def describe(self) -> str:
        text = NAMED_PARTS[self.part].format(self.name) if self.name else PARTS[self.part]
        text += f" and {self.others} more" if self.others else ""
        text += " after the last step" if self.after_last_step and self.part not in ("final", "metric") else ""
        return text + (f", on rank {self.rank}" if self.rank is not None else "")


@dataclass(frozen=True)
class Comparison:
    first: Difference | None = None
    inputs: Difference | None = None  # the first that no tolerance excuses: in the start, the data or the length
    reordered: bool = False  # the same batches, in another order


def compare(one: Result, *others: Result) -> Comparison:
    if any(len(other.trainers) != len(one.trainers) for other in others):
        difference = Difference(0, "processes")
        return Comparison(difference, difference)
    pairs = [_compare_processes(*pair) for other in others for pair in zip(one.trainers, other.trainers, strict=True)]
    return Comparison(
        _earliest([pair.first for pair in pairs]),
        _earliest([pair.inputs for pair in pairs]),
        any(pair.reordered for pair in pairs),
    )


def _earliest(differences: list[Difference | None]) -> Difference | None:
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
        if _batches(a) != _batches(b):
            inputs = inputs or Difference(step, "batch", after_last_step=after)
        if (a.loader or _batches(a)) != (b.loader or _batches(b)):
            balance.update(a.loader or _batches(a))
            balance.subtract(b.loader or _batches(b))
    if not equal_length:
        length = Difference(shared + 1, "length")
        first, inputs = first or length, inputs or length
    if first is None:
        return Comparison()  # whatever differed in the loader never reached the model
    rank, inputs = one.role.get("rank"), _earliest([inputs, loader])
    reordered = bool(balance) and not any(balance.values())
    return Comparison(replace(first, rank=rank), inputs and replace(inputs, rank=rank), reordered)


def _batches(step: Step) -> list[str]:
    return [entry.digest for entry in step.entries if entry.kind == "batch"]


def _in_step(one: Process, a: Step, other: Process, b: Step, number: int) -> Difference | None:
    for x, y in zip_longest(*([e for e in step.entries if e.kind != "final"] for step in (a, b))):
        if x is None or y is None or x.kind != y.kind:
            return Difference(number, "calls")
        if x.digest != y.digest:
            if not (x.names and y.names):
                return Difference(number, x.kind)
            if found := _named(x.kind, one.fingerprints(x), other.fingerprints(y), number):
                return found
            if x.kind != "weights" or x.names == y.names:
                return Difference(number, x.kind)
    return _named("final", _final(one, a.entries), _final(other, b.entries), number)


def _final(process: Process, entries: list[Entry]) -> dict[str, int]:
    return {name: value for e in entries if e.kind == "final" for name, value in process.fingerprints(e).items()}


def _named(kind: str, one: dict[str, int], other: dict[str, int], number: int) -> Difference | None:
    # Only tensors that both runs have: when a discarded module is collected is not the script's result.
    names = [name for name in one if name in other and one[name] != other[name]]
    if not names:
        return None
    # The backward pass reaches the last parameter first.
    return Difference(number, kind, names[-1 if kind == "gradients" else 0], len(names) - 1)
