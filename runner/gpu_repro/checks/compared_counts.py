"""Count what was compared besides the steps, for the heading. What could not have counted is left out."""

from collections.abc import Sequence

from gpu_repro.compare.policy import Policy, described
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.saves import saves_in


def evaluation_calls(recording: Recording, policy: Policy) -> int:
    """Count the outputs of models outside training. In a script that trains nothing, those are its steps instead."""
    if not any(process.trains for process in recording.trainers):
        return 0
    return sum(
        not (policy.why_ignored(entry.model) or (number == 1 and process.trains and process.use.is_trial(entry)))
        for process in recording.trainers
        for number, step in enumerate(process.steps())
        for entry in step.of_kind(Tensors.OUTPUT)
    )


def saves(recording: Recording, policy: Policy) -> int:
    return sum(not (save.line.unreadable or policy.why_ignored("", save.name)) for save in saves_in(recording))


def metrics(recording: Recording, policy: Policy, not_compared: Sequence[NotCompared]) -> int:
    left_out = {item.what for item in not_compared}
    return sum(not policy.why_ignored(name) for name in recording.readings) + sum(
        not (policy.why_excused(name, one.source) or described(name, one.source) in left_out)
        for name, one in recording.undeclared.items()
    )
