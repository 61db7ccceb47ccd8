"""Do the ranks of one run agree with each other? Their faults repeat exactly, so two runs cannot show them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, Check, Outcome
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import DataParallel, EpochShuffled, Event, WrapperBypassed
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import Process, Step
from gpu_repro.recording.run_folder import Recording

FEWEST_STEPS = 3  # with other data in each, before equal batches on two ranks count


class Ranks(Check):
    def run(self, case: CaseContext) -> Outcome:
        parts = [part for run in case.compared.usable(case.spec.require)[:1] for part in run.tests.values() or [run]]
        return Outcome([finding for part in parts for finding in _findings(part)])


def _findings(recording: Recording) -> Iterator[Finding]:
    ranks = {
        one.role.rank: one for one in reversed(recording.main_trainers) if one.role.rank is not None and one.trains
    }
    for rank, process in sorted(ranks.items()):
        for group in (event for event in process.events if isinstance(event, DataParallel)):
            others = [ranks[other] for other in group.ranks if other in ranks and rank == min(group.ranks) != other]
            for look in (_drift, _same_batches):
                yield from list(filter(None, (look(process, other, group) for other in others)))[:1]
    yield from _never_reshuffled(ranks)
    yield from _overlapping_shards(ranks)


def _finding(rule: Explanation, message: str, advice: str, event: Event | None = None, *evidence: str) -> Finding:
    finding = Finding(rule.code, Severity.WARNING, message, evidence=evidence, fix=Fix(advice))
    return replace(finding.at(event.site), library=event.frame) if event else finding


def _drift(one: Process, other: Process, group: DataParallel) -> Finding | None:
    """Replicas that come back together are being averaged now and then, on purpose."""

    def differing(a: Step, b: Step, kind: Tensors) -> list[str]:
        if a.digests(kind) == b.digests(kind) or not (a.of_kind(kind) and b.of_kind(kind)):
            return []
        ours, theirs = one.fingerprints(a.of_kind(kind)[-1]), other.fingerprints(b.of_kind(kind)[-1])
        return [name for name in group.replicated if name in ours and ours[name] != theirs.get(name, ours[name])]

    first = None
    for number, (a, b) in enumerate(zip(one.steps(), other.steps(), strict=False)):
        if a.end is None or b.end is None or not (a.of_kind(Tensors.WEIGHTS) and b.of_kind(Tensors.WEIGHTS)):
            continue
        names = differing(a, b, Tensors.WEIGHTS)
        if first and not names:
            return None
        if names and not first:
            first = number, names, bool(differing(a, b, Tensors.GRADIENTS))
    if first is None:
        return None
    step, names, by_gradients = first
    more = f" and {len(names) - 1} more" if names[1:] else ""
    message = (
        f"ranks {one.role.rank} and {other.role.rank} have different weights from step {step}, in {names[0]}{more}"
    )
    bypasses = [event for event in one.events if isinstance(event, WrapperBypassed)]
    if by_gradients and bypasses:
        why = "This line calls the module inside DistributedDataParallel, so its gradients are not averaged."
        advice = "Call the wrapper itself, and move the work of any other method into `forward`."
        return _finding(REPLICAS_DIFFER, message, advice, bypasses[0], why)
    if by_gradients:
        advice = (
            "Look for an update whose last backward pass ran under `no_sync`, or a model that moved after wrapping."
        )
        return _finding(REPLICAS_DIFFER, message, advice, None, "Their gradients were not averaged in that step.")
    advice = "Look for weights, a rate or optimizer state that only one rank loads or changes."
    return _finding(REPLICAS_DIFFER, message, advice, None, "Their gradients are equal in that step.")


def _same_batches(one: Process, other: Process, group: DataParallel) -> Finding | None:
    """A script may also give all ranks one batch, and have each cut its own part out of it."""
    seen = set()
    for a, b in zip(one.steps(), other.steps(), strict=False):
        if a.end is None or b.end is None or not a.data:
            continue
        is_whole = group.wrapper == "DDP" and a.loader and a.rows[Tensors.BATCH] >= a.rows[Tensors.LOADER]
        if a.data[-1:] != b.data[-1:] or not (is_whole or a.digests(Tensors.BATCH) == b.digests(Tensors.BATCH)):
            return None
        seen.add(a.data[-1])
    if len(seen) < FEWEST_STEPS:
        return None
    message = f"ranks {one.role.rank} and {other.role.rank} train on the same batch in every step"
    epoch = next((event for event in one.events if isinstance(event, EpochShuffled)), None)
    return _finding(DATA_REPEATS, message, "Use a `DistributedSampler`, or add the rank to the data's seed.", epoch)


def _epochs(process: Process) -> dict[str, list[EpochShuffled]]:
    by_sampler: dict[str, list[EpochShuffled]] = {}
    for event in process.events:
        if isinstance(event, EpochShuffled):
            by_sampler.setdefault(event.sampler, []).append(event)
    return by_sampler


def _never_reshuffled(ranks: Mapping[int, Process]) -> Iterator[Finding]:
    for epochs in (epochs for process in ranks.values() for epochs in _epochs(process).values()):
        if len(epochs) > 1 and len({epoch.order for epoch in epochs}) == 1:
            sampler = epochs[0].sampler.split()[0]
            advice = "Call `sampler.set_epoch(epoch)` before each epoch."
            if epochs[0].seed is None:
                advice = "Tell the sampler its epoch, and do not seed its generator again before each."
            yield _finding(DATA_REPEATS, f"the {sampler} shuffles every epoch into the same order", advice, epochs[0])


def _overlapping_shards(ranks: Mapping[int, Process]) -> Iterator[Finding]:
    firsts = [next((found[0] for found in _epochs(process).values()), None) for process in ranks.values()]
    seeded = [epoch for epoch in firsts if epoch and epoch.seed is not None]
    if len({epoch.seed for epoch in seeded}) > 1:
        message = (
            "the ranks' samplers shuffle with different seeds, so some samples come twice in an epoch, and some never"
        )
        yield _finding(DATA_REPEATS, message, "Give `DistributedSampler` the same `seed` on every rank.", seeded[0])


REPLICAS_DIFFER = Explanation(
    Code.REPLICAS_DIFFER,
    "Weights that data-parallel ranks should share have drifted apart, so each rank trains a model of its own.",
    "The parameters under `DistributedDataParallel` are compared between the ranks of one run, after each step. "
    "Buffers and shards are not, nor are replicas that come back together, as in local SGD.",
    "Call the model through its wrapper, and make every change to it on all ranks.",
)

DATA_REPEATS = Explanation(
    Code.DATA_REPEATS,
    "Data-parallel ranks get the same samples, or a sampler that shuffles gives the same order in each epoch.",
    "The batches are compared between the ranks of one run, and each epoch's first indices between its epochs. Only "
    "loaders that the script trains on count.",
    "Use a `DistributedSampler` with one seed on all ranks, and call its `set_epoch` before each epoch.",
)
