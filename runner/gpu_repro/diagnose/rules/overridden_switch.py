"""Findings that the planned runs show by themselves, with no experiment."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpu_repro.checks import unstepped
from gpu_repro.compare.agreement import by_seed
from gpu_repro.compare.divergence import compare, compare_steps
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import MetricReport
from gpu_repro.plan.modes import FLAGS, VARIABLES
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.probe.sources.switches import HASH_SEED, STRICT
from gpu_repro.recording.process_record import Note
from gpu_repro.recording.run_folder import Recording


def at(site: Site | None) -> dict[str, Any]:
    """A finding's place, as keyword arguments."""
    return {"file": site.file, "line": site.line} if site else {}


def non_finite(results: Sequence[Recording], severity: Severity) -> Iterator[Finding]:
    written = ((name, result.run) for result in results if not result.trainers if (name := unstepped.broken_in(result)))
    for name, run in itertools.islice(written, 1):
        yield _broke_down(f"{name} is NaN or infinite", run, severity, "")
    seen = [(p.non_finite, result.run) for result in results for p in result.trainers if p.non_finite]
    if seen:
        (step, name), run = min(seen, key=lambda pair: pair[0][0])
        message = f"{name} is NaN or infinite {f'at step {step}' if step else 'from the start'}"
        yield _broke_down(message, run, severity, "a tensor that is never initialised, ")


def _broke_down(message: str, run: Run, severity: Severity, first_suspect: str) -> Finding:
    evidence = f"Seen in {run.mode} mode with seed {run.seed}. Runs that break down alike prove nothing."
    advice = f"Look for {first_suspect}a division by zero, or a learning rate too high."
    return Finding(Code.NON_FINITE, severity, message, evidence=(evidence,), fix=Fix(advice))


def seed_ignored(results: Sequence[Recording]) -> Iterator[Finding]:
    firsts = [repeats[0] for repeats in by_seed(results).values()]
    for one, other in itertools.combinations(firsts, 2):
        if not (one.trainers and other.trainers):
            yield from _same_results(one, other)
            continue
        same_metrics = [r.value for r in one.readings.values()] == [r.value for r in other.readings.values()]
        same_loss = one.trainers[0].curves.loss.tobytes() == other.trainers[0].curves.loss.tobytes()
        if same_metrics and same_loss and compare_steps(one, other).first is None:
            yield _seed_finding(one, other)
            return
        if same_loss and any(one.trainers[0].curves.loss) and not any(p.role.get("rank") for p in one.trainers):
            message = f"seeds {one.run.seed} and {other.run.seed} give the same loss at every step"
            yield replace(_seed_finding(one, other), severity=Severity.WARNING, message=message)


def _same_results(one: Recording, other: Recording) -> Iterator[Finding]:
    """For runs whose steps we did not see."""
    wrote = any(r.value is not None for r in one.readings.values()) or any(o.files for o in one.outputs.values())
    if not (wrote or one.found) or unstepped.broken_in(one) or compare(one, other).first is not None:
        return
    message = f"seeds {one.run.seed} and {other.run.seed} give the same metrics and files"
    finding = replace(_seed_finding(one, other), message=message)
    if finding.file is None:  # JAX and TensorFlow are seeded out of our sight
        advice = (
            "Make the script's keys and seeds from the declared one: pass {seed} in `args`, or read GPU_REPRO_SEED."
        )
        finding = replace(finding, evidence=(), fix=Fix(advice))
    followed = {note.value for note in one.notes("seed")} != {note.value for note in other.notes("seed")}
    if unstepped.is_coarse(one) and (followed or finding.file is None):
        doubt = "Numbers this coarse can be equal by chance. Declare the loss or a checkpoint to tell."
        finding = replace(finding, severity=Severity.WARNING, evidence=(doubt,), file=None, line=None)
    yield finding


def _seed_finding(one: Recording, other: Recording) -> Finding:
    theirs = {(note.site, note.what, note.value) for note in other.notes("seed")}
    calls = [note for note in one.notes("seed") if note.site]
    fixed = [note for note in calls if (note.site, note.what, note.value) in theirs]
    # The call that has the last word, on the generator that initialises the weights.
    culprit = max(reversed(fixed), key=lambda note: (note.what == "torch", -note.step), default=None)
    if culprit is None:
        evidence, advice = "No call sets a fixed seed: nothing random reaches the model.", "Declare one seed."
        if not calls:
            evidence = "The script seeds nothing, and nothing random reaches the model."
    else:
        evidence = f"This line seeds {culprit.what} with {culprit.value}, whichever seed is declared."
        advice = "Use the declared seed here: pass {seed} in `args`, or read GPU_REPRO_SEED."
        if len(fixed) < len(calls):
            advice = "Remove this call, or give the code that needs a fixed seed a generator of its own."
    return Finding(
        Code.SEED_IGNORED,
        Severity.ERROR,
        f"seeds {one.run.seed} and {other.run.seed} give the same run, bit for bit",
        evidence=(evidence,),
        fix=Fix(advice),
        **at(culprit.site if culprit else None),
    )


def flags_overridden(results: Sequence[Recording], confirmed: Collection[str], runs: int) -> Iterator[Finding]:
    """`confirmed` names the flags that were held in `runs` identical runs of the script as written."""
    advice = "Change this line, or the option that leads to it, so that it has this effect:"
    notes = (note for result in results for note in result.notes("flag") if note.detail["held"])
    for note in {(note.site, note.what): note for note in notes}.values():
        yield Finding(
            Code.FLAG_OVERRIDDEN,
            Severity.WARNING,
            f"the script {_what_it_sets(note)}",
            evidence=("Deterministic mode held the switch against this line.",),
            fix=Fix(advice, (_undo(note),), runs if note.what in confirmed else 0),
            **at(note.site),
        )


def _what_it_sets(note: Note) -> str:
    if note.what != STRICT:
        return f"sets {note.what} to {note.value}"
    if note.value == "warn_only":
        return "sets warn_only=True, which leaves attention and refused ops nondeterministic"
    return "turns deterministic algorithms off"


def _undo(note: Note) -> str:
    if note.what == STRICT:
        return "torch.use_deterministic_algorithms(True)"
    if note.detail.get("variable"):
        return f'os.environ["{note.what}"] = "{VARIABLES[note.what]}"'
    return f"torch.backends.{note.what} = {FLAGS[note.what]}"


def late_variables(results: Sequence[Recording], hash_matters: bool) -> Iterator[Finding]:
    notes = (note for result in results for note in result.notes("late-variable"))
    for note in {(note.site, note.what): note for note in notes}.values():
        reader = "Python reads it as it starts" if note.what == HASH_SEED else "CUDA had already started"
        matters = hash_matters and note.what == HASH_SEED
        yield Finding(
            Code.ENV_SET_LATE,
            Severity.WARNING if matters else Severity.NOTE,
            f"{note.what} is set too late: {reader}",
            evidence=() if matters else ("We saw nothing that depends on it.",),
            fix=Fix("Set it before Python starts:", (f"export {note.what}={VARIABLES[note.what]}",)),
            **at(note.site),
        )


def early_metrics(metrics: Mapping[str, MetricReport]) -> Iterator[Finding]:
    if early := [name for name, metric in metrics.items() if metric.step == 0]:
        yield Finding(
            Code.EARLY_METRIC,
            Severity.WARNING,
            f"{', '.join(early)} was taken only before the first update",
            evidence=("It says nothing about what training does.",),
            fix=Fix("Evaluate after training too, or raise `steps` past the first evaluation."),
        )
