"""Whether the result depends on the hash seed, and through which line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.diagnose.experiments import Baseline, Cause, Experiment, Experiments, Setup
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.settings import Changes
from gpu_repro.probe.sources.switches import HASH_SEED
from gpu_repro.recording.process_record import Note

CODE = Code.HASH_ORDER
MESSAGE = "the result depends on Python's hash seed"


def with_other_seed(baseline: Baseline, offset: int) -> Experiment:
    seed = str((int(baseline.setup.changes.variables[HASH_SEED]) + offset) % 2**32)
    return Experiment(
        baseline.setup.plus(Changes(variables={HASH_SEED: seed})).but(list_sets=True), f"hash seed {seed}"
    )


def hash_order(experiments: Experiments, baseline: Baseline, offsets: Sequence[int]) -> list[Cause]:
    """A small set keeps its order under many seeds, so the caller may come back with more."""
    for offset in offsets:
        experiment = with_other_seed(baseline, offset)
        result, other = experiments.run(*experiment), experiment.setup.but(list_sets=False)
        if result is None or not (moved := baseline.moved_by(result)) or experiments.was_chance(result, baseline):
            continue
        evidence: tuple[str, ...] = (f"With only {HASH_SEED} changed, runs part {moved.where()}.",)
        uses = list({(note.site, note.detail["begin"]): note for note in result.notes("set-use")}.values())
        if guilty := list(_guilty_sets(experiments, baseline, other, uses)):
            return [_sorting(note, evidence) for note in guilty]
        calls = {note.site for note in result.notes("hash-call")}
        site = calls.pop() if len(calls) == 1 else None
        if site is not None:
            evidence += ("This is the only call of `hash()` in your code, and sorting its sets did not help.",)
        fix = Fix("Set this before Python starts:", (f"export {HASH_SEED}=0",))
        finding = Finding(CODE, Severity.WARNING, MESSAGE, evidence=evidence, fix=fix, **at(site))
        return [Cause(finding, Changes(variables={HASH_SEED: "0"}), False)]
    return []


def _sorted(note: Note) -> Changes:
    file = note.site.file if note.site else ""
    return Changes(inserts=((file, note.detail["begin"], "sorted("), (file, note.detail["end"], ")")))


def _guilty_sets(experiments: Experiments, baseline: Baseline, other: Setup, uses: list[Note]) -> Iterator[Note]:
    def cures(notes: Sequence[Note]) -> bool:
        edits = list(map(_sorted, notes))
        first = experiments.run(baseline.setup.plus(*edits), f"sort {len(notes)} of {len(uses)} sets")
        second = first and experiments.run(other.plus(*edits), "the same with the other hash seed")
        return bool(first and second and not replace(baseline, result=first).moved_by(second))

    def needed(group: Sequence[Note], others: Sequence[Note]) -> list[Note]:
        """The part of `group` without which `others` are no cure. Together they are one."""
        if len(group) == 1:
            return list(group)
        left, right = group[: len(group) // 2], group[len(group) // 2 :]
        for half in (left, right):
            if cures([*others, *half]):
                return needed(half, others)
        kept = needed(left, [*others, *right])
        return kept + needed(right, [*others, *kept])

    if uses and cures(uses):
        yield from needed(uses, [])


def _sorting(note: Note, evidence: tuple[str, ...]) -> Cause:
    fix = Fix("Sort the set:", tuple(note.value.splitlines()))
    evidence += ("With this set sorted, the hash seed no longer matters.",)
    message = "the order of a set reaches the model, and it changes with Python's hash seed"
    return Cause(
        Finding(CODE, Severity.WARNING, message, evidence=evidence, fix=fix, **at(note.site)), _sorted(note), False
    )
