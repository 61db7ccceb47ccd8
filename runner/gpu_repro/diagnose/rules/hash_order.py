"""`hash-order`: the result depends on Python's hash seed, usually through the order of a set."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.diagnose.experiments import Baseline, Cause, Experiment, Experiments, Setup
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.recipe_lines import export_line
from gpu_repro.probe.protocol.events import HashCall, SetIteration
from gpu_repro.probe.protocol.settings import HASH_SEED, Edit, Instruments, Intervention
from gpu_repro.recording.run_folder import Recording


def with_other_seed(baseline: Baseline, offset: int) -> Experiment:
    """The baseline with another hash seed and nothing else changed."""
    seed = str((int(baseline.setup.intervention.variables[HASH_SEED]) + offset) % 2**32)
    setup = baseline.setup.plus(Intervention(variables={HASH_SEED: seed}))
    return Experiment(setup.recording(Instruments(list_sets=True)), f"hash seed {seed}")


def investigate(experiments: Experiments, baseline: Baseline, offsets: Sequence[int]) -> list[Cause]:
    """Try other hash seeds, and if one moves the result, find the sets that must be sorted.

    A small set keeps its order under many seeds, so the caller may come back with more offsets.
    """
    for offset in offsets:
        experiment = with_other_seed(baseline, offset)
        recording = experiments.run(*experiment)
        moved = baseline.moved_by(recording) if recording else None
        if recording is None or moved is None or experiments.was_chance(recording, baseline):
            continue
        evidence = f"With only {HASH_SEED} changed, runs diverge {moved.where()}."
        sets = list({(use.site, use.begin): use for use in recording.events(SetIteration)}.values())
        to_sort = _sets_to_sort(experiments, baseline, experiment.setup.recording(Instruments()), sets)
        return [_sort_the_set(use, evidence) for use in to_sort] or [_fix_the_seed(recording, evidence)]
    return []


def _sorted(use: SetIteration) -> Intervention:
    file = use.site.file if use.site else ""
    return Intervention(edits=(Edit(file, use.begin, "sorted("), Edit(file, use.end, ")")))


def _sets_to_sort(
    experiments: Experiments, baseline: Baseline, other_seed: Setup, sets: list[SetIteration]
) -> list[SetIteration]:
    """Bisect for the fewest sets which, once sorted, make the hash seed irrelevant. Empty if sorting all does not."""

    def cures(group: Sequence[SetIteration]) -> bool:
        edits = list(map(_sorted, group))
        first = experiments.run(baseline.setup.plus(*edits), f"sort {len(group)} of {len(sets)} sets")
        if first is None:
            return False
        second = experiments.run(other_seed.plus(*edits), "the same with the other hash seed")
        return second is not None and not replace(baseline, recording=first).moved_by(second)

    def needed(group: Sequence[SetIteration], others: Sequence[SetIteration]) -> list[SetIteration]:
        """Return the part of `group` without which `others` are no cure, given that together they are one."""
        if len(group) == 1:
            return list(group)
        left, right = group[: len(group) // 2], group[len(group) // 2 :]
        for half in (left, right):
            if cures([*others, *half]):
                return needed(half, others)
        kept = needed(left, [*others, *right])
        return kept + needed(right, [*others, *kept])

    return needed(sets, []) if sets and cures(sets) else []


def _sort_the_set(use: SetIteration, evidence: str) -> Cause:
    finding = Finding(
        Code.HASH_ORDER,
        Severity.WARNING,
        "the order of a set reaches the model, and it changes with Python's hash seed",
        evidence=(evidence, "With this set sorted, the hash seed no longer matters."),
        fix=Fix.python("Sort the set:", *use.sorted_line.splitlines()),
    )
    return Cause(finding.at(use.site), _sorted(use))


def _fix_the_seed(recording: Recording, evidence: str) -> Cause:
    """The cause where sorting did not help. It has a line only if the user's code calls `hash()` in one place."""
    sites = {call.site for call in recording.events(HashCall)}
    site = sites.pop() if len(sites) == 1 else None
    only_call = ("This is the only call of `hash()` in your code, and sorting its sets did not help.",) if site else ()
    finding = Finding(
        Code.HASH_ORDER,
        Severity.WARNING,
        "the result depends on Python's hash seed",
        evidence=(evidence, *only_call),
        fix=Fix.shell("Set this before Python starts:", export_line({HASH_SEED: "0"})),
    )
    return Cause(finding.at(site), Intervention(variables={HASH_SEED: "0"}))
