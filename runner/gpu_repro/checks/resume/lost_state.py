"""Find which state a resumed run lost, by putting the unbroken run's state back a part at a time."""

from dataclasses import dataclass, replace

from gpu_repro.checks.resume.resumed_runs import Checkpoint, Resumed
from gpu_repro.compare.difference import Aspect
from gpu_repro.compare.loss_gap import loss_gap
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import CheckpointOpened, SameSamples, StateDiffers
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.probe.protocol.resume import CUDA, NUMPY, PYTHON, TORCH, State
from gpu_repro.recording.process_record import Step
from gpu_repro.util.text import some

# These are compared value by value. A generator that differs may never be drawn from, so only a run can convict it.
COMPARED = (State.WEIGHTS, State.OPTIMIZER, State.SCHEDULER, State.SCALER, State.BUCKETS)
NAMES = {
    State.WEIGHTS: "weights",
    State.OPTIMIZER: "the optimizer's state",
    State.SCHEDULER: "its place in the schedule",
    State.SCALER: "the state of the loss scaling",
    State.GENERATOR: "the state of a random number generator",
    State.DATA: "its position in the data",
    State.SAVING: "what decides when it saves",
    State.BUCKETS: "the order in which the ranks sum their gradients",
}
FIXES = {
    State.WEIGHTS: Fix(
        "Save and load the `state_dict()` of every module that training changes, averaged copies too, in its own dtype "
        "and with `strict=True`."
    ),
    State.OPTIMIZER: Fix.python(
        "Save `optimizer.state_dict()` with the checkpoint, and add this after the optimizer is made:",
        'optimizer.load_state_dict(checkpoint["optimizer"])',
    ),
    State.SCHEDULER: Fix.python(
        "Save `scheduler.state_dict()` after its step. Load it and the optimizer's state after both are made:",
        'scheduler.load_state_dict(checkpoint["scheduler"])',
    ),
    State.SCALER: Fix.python(
        "Save `scaler.state_dict()` with the checkpoint, and add:", 'scaler.load_state_dict(checkpoint["scaler"])'
    ),
    State.GENERATOR: Fix(
        "Save the state of each generator that the script uses, on each rank, and restore it just before the loop."
    ),
    State.DATA: Fix(
        "Save when each loader has reached the end of its epoch, or save its order and how many of its batches are "
        "done, as torchdata's `StatefulDataLoader` does."
    ),
    State.SAVING: Fix("Save the best score so far, or the counter that times the saves, and load it with the rest."),
    State.BUCKETS: Fix(
        "No checkpoint can hold that. For identical bits, give DistributedDataParallel `find_unused_parameters=True`, "
        "under which it keeps one order, at some cost in speed."
    ),
}
AFTER_UPDATE = Fix("Save just after an update. If you save by epoch, also update after each epoch's last batch.")
WHEN_TO_END = Fix(
    "Start the loop at the epoch or step after the saved one. With early stopping, save its best score and count too."
)
GENERATOR_LINES = {
    TORCH: 'torch.set_rng_state(checkpoint["rng"])  # from torch.get_rng_state()',
    CUDA: 'torch.cuda.set_rng_state(checkpoint["cuda_rng"])  # from torch.cuda.get_rng_state()',
    PYTHON: 'random.setstate(checkpoint["python_rng"])  # from random.getstate()',
    NUMPY: 'numpy.random.set_state(checkpoint["numpy_rng"])  # from numpy.random.get_state()',
}
IN_WORKERS = (
    "With the generators put back it takes the same samples, and their contents still differ, as when a loader's "
    "workers or a data set's own generator draw."
)


@dataclass(frozen=True)
class Loss:
    """Some state that was lost."""

    state: State | None  # None if it is none that we know
    evidence: str = ""
    is_confirmed: bool = False
    only_in_a_metric: bool = False  # which may be as harmless as an epoch's mean loss
    name: str = ""  # these two say more than the state's own name and fix
    fix: Fix | None = None


def find_losses(checkpoint: Checkpoint, resumed: Resumed) -> list[Loss]:
    """Return what a resumed run lost: at least one loss, unless it trains and saves as the unbroken run does."""
    if resumed.is_identical:
        return _in_results(resumed)
    first = (
        checkpoint.resume_with(resumed, COMPARED, "resume, state put back") if checkpoint.keep_state(resumed) else None
    )
    if first is None:
        return [_other_loss(resumed, "Our runs that put the state back failed.")]
    seen = _differences(first)
    lost = [Loss(state, seen[state]) for state in COMPARED if state in seen]
    generator = Loss(State.GENERATOR, seen.get(State.GENERATOR, ""))
    if first.is_identical:
        by_chance = Loss(None, "A second resumed run was identical, so resuming varies by chance.")
        return _confirmed(lost, first) or [by_chance]
    second = checkpoint.resume_with(resumed, (*COMPARED, State.GENERATOR), "resume, generators put back too")
    if second is None:
        return lost or [_other_loss(resumed, "Our run that put the generators back failed.")]
    if second.is_identical:
        return _confirmed([*lost, generator], second)
    if gradients := _accumulated_gradients(second):
        return [*lost, gradients]
    if length := _only_in_length(second):
        return [*lost, *[generator] * (not _only_in_length(first)), length]
    if how := _how_the_data_moved(second, resumed):
        return _with_data(checkpoint, resumed, [*lost, Loss(State.DATA, how)], generator)
    also = IN_WORKERS if second.recording.events(SameSamples) else ""
    if (generator.evidence or also) and any(_data_of(a)[:1] != _data_of(b)[:1] for a, b in _step_pairs(second)):
        return [*lost, replace(generator, evidence=f"{generator.evidence} {also}".strip())]
    rest = _other_loss(second, "It still differs with its weights, optimizer, rates, scaler and generators put back.")
    return lost if rest.state in seen and rest.state != State.GENERATOR else [*lost, rest]


def _confirmed(losses: list[Loss], identical: Resumed) -> list[Loss]:
    """Confirm these losses, and add those that show only in a run which trains as the unbroken one does."""
    rounding = [Loss(State.BUCKETS, how)] if (how := _differences(identical).get(State.BUCKETS)) else []
    confirmed = {loss.state: replace(loss, is_confirmed=True) for loss in (*losses, *rounding)}
    return [*confirmed.values(), *_in_results(identical)]


def _in_results(identical: Resumed) -> list[Loss]:
    """Name the first file that ends with other tensors, the first that was last saved at another step, and metrics."""
    losses: dict[State | None, Loss] = {}
    metrics = []
    for other in identical.other_results:
        step = other.difference.step
        if other.difference.part == Aspect.METRIC:
            metrics.append(f"{other.name} is {other.values}")
        elif step == other.unbroken_step:
            how = f"It trains alike, and differs in {other.difference.describe()}."
            losses.setdefault(State.WEIGHTS, Loss(State.WEIGHTS, how))
        else:
            how = (
                f"It last saves {other.name} after step {step}, and the unbroken run after step {other.unbroken_step}."
            )
            losses.setdefault(State.SAVING, Loss(State.SAVING, how))
    if metrics:
        how = f"It trains alike, and its last {some(metrics)}, as when a best score or a running mean is lost."
        losses[None] = Loss(None, how, only_in_a_metric=True)
    return list(losses.values())


def _differences(trial: Resumed) -> dict[State, str]:
    return {State(event.state): event.how for event in reversed(trial.recording.events(StateDiffers))}


def _step_pairs(trial: Resumed) -> list[tuple[Step, Step]]:
    pairs = zip(*(rest.trainer.steps() for rest in trial.rests), strict=False)
    return [(a, b) for a, b in pairs if a.end and b.end]


def _data_of(step: Step) -> list[str]:
    return [*step.loader[-1:], *step.digests(Tensors.BATCH)[:1]]


def _accumulated_gradients(trial: Resumed) -> Loss | None:
    """Return the loss of a run whose first update has fewer backward passes. The others came before the save."""
    for pair in _step_pairs(trial)[:1]:
        ours, theirs = (sum(entry.value is not None for entry in step.entries) for step in pair)
        if ours > theirs > 0:
            how = (
                f"Step {trial.from_step + 1} sums {ours} backward passes in the unbroken run, and {theirs} in this one."
            )
            return Loss(State.OPTIMIZER, how, name="the gradients accumulated since the last update", fix=AFTER_UPDATE)
    return None


def _only_in_length(trial: Resumed) -> Loss | None:
    """Return the loss of a run that trains alike, and ends at another step."""
    first = trial.agreement.comparison.first
    if first is None or first.part != Aspect.LENGTH:
        return None
    how = f"It trains alike, and takes {_other_length(trial)}."
    return Loss(State.DATA, how, name="what decides when it ends", fix=WHEN_TO_END)


def _other_length(trial: Resumed) -> str | None:
    ours, theirs = (rest.trainer.step_count for rest in trial.rests)
    return None if ours == theirs else f"{'more' if theirs > ours else 'fewer'} steps than the {ours} that were left"


def _how_the_data_moved(trial: Resumed, resumed: Resumed) -> str | None:
    """Say how a run with the right generators takes other samples, if it does. Its first batch may be an old draw."""
    if how := _differences(trial).get(State.DATA):
        return how
    if length := _other_length(trial):
        return f"It takes {length}."
    pairs = [] if trial.recording.events(SameSamples) else _step_pairs(trial)
    moved = (number for number, (a, b) in enumerate(pairs, 1) if number > 1 and _data_of(a)[:1] != _data_of(b)[:1])
    step = next(moved, None)
    return (
        None if step is None else f"At step {resumed.from_step + step} it has another batch, even with its generators."
    )


def _with_data(checkpoint: Checkpoint, resumed: Resumed, lost: list[Loss], generator: Loss) -> list[Loss]:
    """Give a DataLoader the rest of its epoch, and see whether that is enough, with or without the generators."""
    if not any(step.loader for step in resumed.recording.trainer.steps()):
        return lost
    with_all = checkpoint.resume_with(resumed, tuple(State), "resume, the epoch put back too")
    if with_all is None or not with_all.is_identical:
        return lost
    without = checkpoint.resume_with(resumed, (*COMPARED, State.DATA), "resume, all but the generators put back")
    return _confirmed(lost if without and without.is_identical else [*lost, generator], with_all)


def _other_loss(trial: Resumed, evidence: str) -> Loss:
    """A weight that no gradient trains is a buffer or an averaged copy, whose update has state of its own."""
    first = trial.agreement.comparison.first
    if not trial.has_its_weights:
        return Loss(State.WEIGHTS, "It trains from weights that the unbroken run never had.")
    if first and first.part in (Aspect.WEIGHTS, Aspect.FINAL) and first.ignorable_as:
        return Loss(State.WEIGHTS, f"{first.name} is updated in another way, as when an average's counter is lost.")
    ours, theirs = (rest.trainer.use.with_gradient for rest in trial.rests)
    if frozen := min(ours - theirs, default=None):
        return Loss(None, f"It never trains {frozen}, as when a layer is unfrozen in an epoch that it skips.")
    if any(_data_of(a) != _data_of(b) for a, b in _step_pairs(trial)):
        evidence += " Its model gets other data, as from a replay buffer or a generator inside an object."
    gap = loss_gap(*trial.rests)
    size = f" {replace(gap, step=trial.from_step + gap.step).sentence()}" if gap and gap.relative else ""
    return Loss(None, evidence + size)


def _fix_for(loss: Loss) -> Fix:
    if loss.fix:
        return loss.fix
    if loss.state != State.GENERATOR:
        return FIXES[loss.state] if loss.state else Fix(RESUME_DIFFERS.remedy)
    first = "Seed each sample's draws from the epoch and its index. " if IN_WORKERS in loss.evidence else ""
    lines = (line for name, line in GENERATOR_LINES.items() if name in loss.evidence)
    return Fix.python(first + FIXES[State.GENERATOR].advice, *lines)


def finding_for(loss: Loss, checkpoint: Checkpoint, resumed: Resumed, severity: Severity) -> Finding:
    """Put it at the line that loads the checkpoint, and name the one that saves."""
    opened = next(iter(resumed.recording.events(CheckpointOpened)), None)
    saved = checkpoint.copied.site
    evidence = (
        loss.evidence,
        f"{checkpoint.name} is saved at {saved}{', and loaded here' if opened else ''}." if saved else "",
        "Confirmed: with what it lost put back from outside, it is identical." if loss.is_confirmed else "",
    )
    what = loss.name or (NAMES[loss.state] if loss.state else "some state that we cannot name")
    finding = Finding(
        Code.RESUME_DIFFERS,
        severity,
        f"resumed after step {resumed.from_step}, the run has lost {what}",
        evidence=tuple(filter(None, evidence)),
        fix=_fix_for(loss),
        library=opened.frame if opened else None,
        state=loss.state,
    )
    return finding.at(opened.site if opened else saved)


RESUME_DIFFERS = Explanation(
    Code.RESUME_DIFFERS,
    "A run that resumes from a checkpoint does not go on as the unbroken run did. `state` says what it lost. A lost "
    "generator, DDP's rounding and a metric that alone differs are warnings unless the spec has `resume.require: "
    "bitwise`, and the rest are errors. "
    "With `--against`, it also means that this code cannot go on from the base's checkpoint.",
    "A deterministic run's files are copied when a checkpoint is whole, and a fresh process starts from the copy. If "
    "the two differ, further resumed runs get the unbroken run's state from outside, until they are identical.",
    "Save and load all that training changes. Look for counters, running averages and generators inside your objects.",
)
