"""Find which state a resumed run lost, by putting the unbroken run's state back a part at a time."""

import itertools
from dataclasses import replace

from gpu_repro.checks.resume.findings import AFTER_UPDATE, DATA_SET_DRAWS, SAME_DATA_SET, WHEN_TO_END, Loss
from gpu_repro.checks.resume.resumed_runs import Checkpoint, Resumed
from gpu_repro.compare.difference import Aspect
from gpu_repro.compare.loss_gap import loss_gap
from gpu_repro.probe.protocol.events import SameSamples, SchedulersAt, StateDiffers
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.probe.protocol.resume import State
from gpu_repro.recording.process_record import Process, Step
from gpu_repro.util.text import some

# These are compared value by value. A generator that differs may never be drawn from, so only a run can convict it.
COMPARED = (State.WEIGHTS, State.OPTIMIZER, State.SCHEDULER, State.SCALER, State.BUCKETS)


def find_losses(checkpoint: Checkpoint, resumed: Resumed) -> list[Loss]:
    """Return what a resumed run lost: at least one loss, unless it trains and saves as the unbroken run does."""
    losses = _in_compared_steps(checkpoint, resumed)
    if any(loss.state in (State.SCHEDULER, State.DATA) for loss in losses):  # either explains another count
        return losses
    return [*losses, *filter(None, [_in_a_scheduler(checkpoint, resumed)])]


def _in_a_scheduler(checkpoint: Checkpoint, resumed: Resumed) -> Loss | None:
    """Name a scheduler that has lost count, and will so change the rate at another step."""

    def counts(process: Process, step: int) -> tuple[tuple[str, int], ...]:
        found = [event for event in process.events if isinstance(event, SchedulersAt) and event.step == step]
        return found[-1].counts if found and resumed.has_its_weights else ()

    step = checkpoint.copied.step
    ours = counts(checkpoint.unbroken.trainer, step)
    for theirs in (counts(rank, step - resumed.from_step) for rank in resumed.recording.main_trainers):
        for (name, count), (kind, other) in itertools.product(ours, theirs):
            if kind == name and (name, count) not in theirs:
                how = f"At step {step}, its {name} has counted to {other}, and not {count}."
                return Loss(State.SCHEDULER, f"{how} That can change the rate after the steps compared.", is_mild=True)
    return None


def _in_compared_steps(checkpoint: Checkpoint, resumed: Resumed) -> list[Loss]:
    """Put back the state that can be compared, then the generators, and explain whatever still differs."""
    if resumed.is_identical:
        return _in_results(resumed)
    first = (
        checkpoint.resume_with(resumed, COMPARED, "resume, state put back") if checkpoint.keep_state(resumed) else None
    )
    if first is None:
        return [_other_loss(resumed, "Our runs that put the state back failed.")]
    seen = _differences(first)
    lost = [Loss(state, seen[state]) for state in COMPARED if state in seen]
    if first.is_identical:
        by_chance = Loss(None, "A second resumed run was identical, so resuming varies by chance.")
        return _confirmed(lost, first) or [by_chance]
    second = _with_generators(checkpoint, resumed)
    if second is None:
        return lost or [_other_loss(resumed, "Our runs that put the generators back failed.")]
    generator = _generator_loss(seen, checkpoint.data_set_draws_otherwise(first))
    # The first batch is put back with the generators. That hides a lost position if it is the last of its epoch.
    has_moved = State.DATA in _differences(second) and _differs_first_in(first, Aspect.BATCH)
    if second.is_identical and not has_moved:
        return _confirmed([*lost, generator], second)
    if in_first_step := _accumulated_gradients(second) or _training_mode(second):
        return [*lost, in_first_step]
    if not _only_in_length(second) and (how := _how_the_data_moved(second, resumed)):
        return _with_data(checkpoint, resumed, second, [*lost, Loss(State.DATA, how)], generator)
    if out_of_reach := _draws_out_of_reach(checkpoint, second, seen):
        return [*lost, out_of_reach]
    still = "It still differs with its weights, optimizer, rates, scaler and generators put back."
    rest = _only_in_length(second) or _in_the_data_set(second) or _other_loss(second, still)
    lost += [generator] if generator.evidence and second.alike_until > first.alike_until else []
    if rest.state in {loss.state for loss in lost}:
        return lost
    # A loop that starts at the wrong epoch also sets that epoch's rate, so it comes before the other losses.
    return [rest, *lost] if rest.fix == WHEN_TO_END else [*lost, rest]


def _with_generators(checkpoint: Checkpoint, resumed: Resumed) -> Resumed | None:
    """Put the generators back too, and return the run that stays alike for longest.

    What a script draws between loading and training may follow from the state at the save, as an epoch's order does, or
    from its seed, as a split of the data does. So both are tried.
    """
    states = (*COMPARED, State.GENERATOR)
    early = checkpoint.resume_with(resumed, states, "resume, generators put back too")
    if early and early.is_identical:
        return early
    late = checkpoint.resume_with(resumed, states, "resume, generators put back later", after_loading=False)
    return max(filter(None, (late, early)), key=lambda trial: trial.alike_until, default=None)


def _draws_out_of_reach(checkpoint: Checkpoint, trial: Resumed, seen: dict[State, str]) -> Loss | None:
    """Blame a generator that we could not put back: a worker's, or one that drew the first batch before the save.

    A lost generator only warns. So there must be evidence of it, and the batches must be the first thing to differ.
    """
    if not _differs_first_in(trial, Aspect.BATCH):
        return None
    in_data_set = checkpoint.data_set_draws_otherwise(trial)
    loss = _generator_loss(seen, in_data_set)
    return loss if in_data_set or (loss.evidence and _steps_with_other_data(trial) == [1]) else None


def _generator_loss(seen: dict[State, str], in_data_set: bool) -> Loss:
    """Describe a lost generator by the states that differed, and by whether the data set drew other numbers."""
    evidence = (seen.get(State.GENERATOR), DATA_SET_DRAWS if in_data_set else None)
    return Loss(State.GENERATOR, " ".join(filter(None, evidence)))


def _in_the_data_set(trial: Resumed) -> Loss | None:
    """Return the loss of a run whose loader gives other samples for the same indices, with no random draw to blame."""
    if _differs_first_in(trial, Aspect.BATCH) and trial.recording.events(SameSamples) and _steps_with_other_data(trial):
        how = "Its DataLoader gives other samples for the same indices, and no random draw explains that."
        return Loss(State.DATA, how, name="the state of its data set", fix=SAME_DATA_SET)
    return None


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
        losses[None] = Loss(None, how, is_mild=True)
    return list(losses.values())


def _differences(trial: Resumed) -> dict[State, str]:
    return {State(event.state): event.how for event in reversed(trial.recording.events(StateDiffers))}


def _differs_first_in(trial: Resumed, part: Aspect) -> bool:
    first = trial.agreement.comparison.first
    return first is not None and first.part == part


def _step_pairs(trial: Resumed) -> list[tuple[Step, Step]]:
    pairs = zip(*(rest.trainer.steps() for rest in trial.rests), strict=False)
    return [(a, b) for a, b in pairs if a.end and b.end]


def _data_of(step: Step) -> list[str]:
    return [*step.loader[-1:], *step.digests(Tensors.BATCH)[:1]]


def _steps_with_other_data(trial: Resumed) -> list[int]:
    """Count from 1 after the checkpoint. A loader's batch stands for the data, if there is one."""
    return [number for number, (a, b) in enumerate(_step_pairs(trial), 1) if _data_of(a)[:1] != _data_of(b)[:1]]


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


def _training_mode(trial: Resumed) -> Loss | None:
    """Many models are the same in both modes. So the mode is blamed only if the first step differs on equal data."""
    first, how = trial.agreement.comparison.first, _differences(trial).get(State.MODE)
    return Loss(State.MODE, how) if how and first and first.step == 1 and first.part != Aspect.BATCH else None


def _only_in_length(trial: Resumed) -> Loss | None:
    """Return the loss of a run that trains alike, and ends at another step."""
    if not _differs_first_in(trial, Aspect.LENGTH):
        return None
    how = f"Even with its state put back, it takes {_other_length(trial)}."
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
    moved = [] if trial.recording.events(SameSamples) else _steps_with_other_data(trial)
    step = next((number for number in moved if number > 1), None)
    return (
        None if step is None else f"At step {resumed.from_step + step} it has another batch, even with its generators."
    )


def _with_data(
    checkpoint: Checkpoint, resumed: Resumed, best: Resumed, lost: list[Loss], generator: Loss
) -> list[Loss]:
    """Give a DataLoader the rest of its epoch, and see whether that is enough, with or without the generators."""
    if not any(step.loader for step in resumed.recording.trainer.steps()):
        return lost
    early = bool(best.recording.run.resume and best.recording.run.resume.after_loading)
    with_all = checkpoint.resume_with(resumed, tuple(State), "resume, the epoch put back too", early)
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
        causes = "loading replaces the tensors that the optimizer holds, or an epoch that it skips unfreezes a layer"
        return Loss(None, f"It never trains {frozen}, as when {causes}.")
    if any(_data_of(a) != _data_of(b) for a, b in _step_pairs(trial)):
        evidence += " Its model gets other data, as from a replay buffer, running statistics or a C library's RNG."
    gap = loss_gap(*trial.rests)
    size = f" {replace(gap, step=trial.from_step + gap.step).sentence()}" if gap and gap.relative else ""
    return Loss(None, evidence + size)
