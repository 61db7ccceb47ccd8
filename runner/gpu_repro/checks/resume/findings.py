"""`resume-differs`: say what a resumed run lost, and how to keep it."""

from dataclasses import dataclass

from gpu_repro.checks.resume.resumed_runs import Checkpoint, Resumed
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import CheckpointOpened
from gpu_repro.probe.protocol.resume import CUDA, NUMPY, PYTHON, TORCH, State

NAMES = {
    State.WEIGHTS: "weights",
    State.OPTIMIZER: "the optimizer's state",
    State.SCHEDULER: "its place in the schedule",
    State.SCALER: "the state of the loss scaling",
    State.GENERATOR: "the state of a random number generator",
    State.DATA: "its position in the data",
    State.MODE: "the model's training mode",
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
    State.MODE: Fix("Call `model.train()` at the start of each epoch. An evaluation after loading may have undone it."),
    State.SAVING: Fix("Save the best score so far, or the counter that times the saves, and load it with the rest."),
    State.BUCKETS: Fix(
        "No checkpoint can hold that. For identical bits, give DistributedDataParallel `find_unused_parameters=True`, "
        "under which it keeps one order, at some cost in speed."
    ),
}
AFTER_UPDATE = Fix("Save just after an update. If you save by epoch, also update after each epoch's last batch.")
WHEN_TO_END = Fix(
    "Start the loop at the epoch or step after the saved one, which also corrects a rate that follows the epoch. "
    "With early stopping, save its best score and count too."
)
SAME_DATA_SET = Fix(
    "Build and split the data set before you restore the generators. Save what training changes in it, or set that "
    "from the epoch."
)
GENERATOR_LINES = {
    TORCH: 'torch.set_rng_state(checkpoint["rng"])  # from torch.get_rng_state()',
    CUDA: 'torch.cuda.set_rng_state(checkpoint["cuda_rng"])  # from torch.cuda.get_rng_state()',
    PYTHON: 'random.setstate(checkpoint["python_rng"])  # from random.getstate()',
    NUMPY: 'numpy.random.set_state(checkpoint["numpy_rng"])  # from numpy.random.get_state()',
}
DATA_SET_DRAWS = "Its data set draws other random numbers for the same samples."


@dataclass(frozen=True)
class Loss:
    """Some state that was lost."""

    state: State | None  # None if it is none that we know
    evidence: str = ""
    is_confirmed: bool = False
    is_mild: bool = False  # training is alike, and it may be as harmless as an epoch's mean loss
    name: str = ""  # these two say more than the state's own name and fix
    fix: Fix | None = None


def _fix_for(loss: Loss) -> Fix:
    if loss.fix:
        return loss.fix
    if loss.state != State.GENERATOR:
        return FIXES[loss.state] if loss.state else Fix(RESUME_DIFFERS.remedy)
    first = "Seed each sample's draws from the epoch and its index. " if DATA_SET_DRAWS in loss.evidence else ""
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
        "To make this an error, set `resume.require: bitwise`." if severity == Severity.WARNING else "",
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
    "generator, DDP's rounding, and a metric or a scheduler's count that alone differs are warnings unless the spec "
    "has `resume.require: bitwise`, and the rest are errors. "
    "With `--against`, it also means that this code cannot go on from the base's checkpoint.",
    "A deterministic run's files are copied when a checkpoint is whole, and a fresh process starts from the copy. If "
    "the two differ, further resumed runs get the unbroken run's state from outside, until they are identical.",
    "Save and load all that training changes. Look for counters, running averages and buffers inside your objects.",
)
