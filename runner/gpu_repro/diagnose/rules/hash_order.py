"""`hash-order`: the result depends on the order of a set, which goes by Python's hash seed or by addresses."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.compare.line_values import Origin, find_origins
from gpu_repro.diagnose.ablation import provoke
from gpu_repro.diagnose.experiments import Setup
from gpu_repro.diagnose.python_sources import trace
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule
from gpu_repro.diagnose.rules.varying_value import finding_at
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.patch.changes import KeepInsertionOrder, SortSet
from gpu_repro.plan.recipe_lines import export_line
from gpu_repro.probe.protocol.events import HashCall, SetIteration
from gpu_repro.probe.protocol.settings import HASH_SEED, Edit, Instruments, Intervention
from gpu_repro.recording.run_folder import Recording, events_in

OTHER_SEEDS = 4  # a small set keeps its order under many
SETS = {"set", "frozenset"}
SORTED = "With this set sorted, the hash seed no longer matters."
FIRST_LINE = "This is the first line whose value changes with it and reaches the result."
ONLY_CALL = "This is the only call of `hash()` in your code, and sorting its sets did not help."


def investigate(divergence: Divergence) -> list[Cause]:
    """Try other hash seeds, and if one moves the result, find the sets that must be sorted."""
    if HASH_SEED in divergence.setup.intervention.variables:  # these runs differ with one hash seed
        return []
    experiments, steady = divergence.experiments, divergence.strictest
    baseline = experiments.run(divergence.experiment(steady, "with a fixed hash seed", runs=2))
    for offset in range(1, OTHER_SEEDS + 1) if baseline else ():
        seed = str((int(steady.intervention.variables[HASH_SEED]) + offset) % 2**32)
        other = steady.plus(Intervention(variables={HASH_SEED: seed})).recording(Instruments(list_sets=True))
        if shown := provoke(experiments, baseline, divergence.experiment(other, f"hash seed {seed}"), _sets_in):
            evidence = f"With only {HASH_SEED} changed, runs diverge {shown[0].where()}."
            sets = [cause.with_evidence(evidence, SORTED) for cause in shown[1]]
            return sets or [_fix_the_seed(divergence, other, evidence)]
    return []


def _sets_in(recording: Recording) -> list[Cause]:
    suspects = []
    for use in {(use.site, use.begin): use for use in recording.events(SetIteration)}.values():
        if use.site:
            message = "the order of a set reaches the model, and it changes with Python's hash seed"
            edits = (Edit(use.site.file, use.begin, "sorted("), Edit(use.site.file, use.end, ")"))
            fix = (SortSet(use.site, use.begin, use.end),)
            suspects.append(Cause(RULE.finding(message, Fix("Sort the set."), use), Intervention(edits=edits), (fix,)))
    return suspects


def _fix_the_seed(divergence: Divergence, other: Setup, evidence: str) -> Cause:
    """The cause where sorting did not help. `other` has a hash seed that moves the result."""
    variables = {HASH_SEED: "0"}
    fix = Fix.shell("Set this before Python starts:", export_line(variables))
    finding = RULE.finding("the result depends on Python's hash seed", fix, None, evidence)
    return Cause(_with_its_line(finding, divergence, other), Intervention(variables=variables), exports=variables)


def _with_its_line(finding: Finding, divergence: Divergence, other: Setup) -> Finding:
    """Place the finding at the first line whose value moves with the hash seed, or else at the only call of `hash()`.

    A line that only makes a set is passed over: that set may serve only to test membership.
    """
    traces = (trace(replace(divergence, setup=side)) for side in (divergence.strictest, other))
    pair = divergence.experiments.run(*(one._replace(runs=1) for one in traces))
    paths = [origin.path for origin in find_origins(*pair)] if pair else []
    moved = [line for path in paths if any(one.uses_model for one in path) for line in path if not SETS & {*line.types}]
    if first := min(moved, key=lambda line: line.clock, default=None):
        return replace(finding.at(first.site), library=first.called, evidence=(*finding.evidence, FIRST_LINE))
    if len(sites := {call.site for call in events_in(divergence.experiments.made, HashCall)}) == 1:
        return replace(finding.at(*sites), evidence=(*finding.evidence, ONLY_CALL))
    return finding


def recognise(divergence: Divergence, origin: Origin) -> Iterator[Cause]:
    if origin.reordered and SETS & {*origin.line.types}:
        message = "this set is ordered by its objects' addresses, which change from run to run whatever the hash seed"
        fix = Fix("Use `dict.fromkeys(...)` instead, which drops duplicates too and keeps the order.")
        finding = finding_at(RULE, divergence, origin, message, fix)
        yield Cause(finding, fixes=((KeepInsertionOrder(origin.line.site),),), survives_strict=divergence.is_strict)


RULE = Rule(
    Code.HASH_ORDER,
    "The result depends on the order of a set, or on `hash()`. For strings that order goes by `PYTHONHASHSEED`, and "
    "for most other objects by their addresses.",
    "A reproducible run is repeated with another hash seed and nothing else changed. To find the line, `sorted()` "
    "is put around one set after another, in the run's own copy of the code. A set of objects, or one that a library "
    "goes through, is found as the first line whose value varies.",
    "Sort the set before using it, or use `dict.fromkeys`. For strings, you can also export `PYTHONHASHSEED=0` "
    "before Python starts.",
    recognise=recognise,
    investigate=investigate,
    area=Area.SWITCHES,
)
