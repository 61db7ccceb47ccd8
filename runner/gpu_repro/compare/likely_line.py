"""Find the line through which a setting changes the result, from two runs that followed the script's lines."""

from collections.abc import Iterator

from gpu_repro.compare.difference import Difference
from gpu_repro.compare.line_values import find_origins
from gpu_repro.probe.protocol.record import LineValue
from gpu_repro.recording.run_folder import Recording

DATA_TYPES = {"Tensor", "ndarray", "float"}
OTHER_VALUE = "it gives other values from equal inputs"
ONE_SIDED = "only one of the cases runs it just before the difference"


def likely_line(one: Recording, other: Recording, first: Difference) -> tuple[LineValue, str] | None:
    """Return a line and why it is likely. The one that reads the setting differs too, and is the last resort."""
    origins = find_origins(one, other)
    draws = [(origin.line, OTHER_VALUE) for origin in origins if DATA_TYPES.intersection(origin.line.types)]
    # A line that one case leaves to a loader's workers makes a difference only if it gives other values there.
    helpers = (process for run in (one, other) for process in run.processes if process not in run.trainers)
    in_workers = {(line.site, line.value) for process in helpers for line in process.line_values()}
    moved = {site for site, _ in in_workers}
    one_sided = [
        (line, OTHER_VALUE if line.site in moved else ONE_SIDED)
        for line in _one_sided(one, other, first.step + first.after_last_step)
        if (line.site, line.value) not in in_workers
    ]
    # A line that gives a batch other values makes the difference. One that computes with them only shows it.
    own_draws = [found for found in draws if not found[0].uses_model]
    settings = [(origin.line, "the setting reaches the model from here") for origin in origins]
    in_order = [*one_sided, *draws, *settings]
    if first.step <= 1 or not one_sided:  # at the start, the cases also set up other things
        in_order = [*own_draws, *in_order]
    return next(iter(in_order), None)


def _one_sided(one: Recording, other: Recording, step: int) -> Iterator[LineValue]:
    """Yield the main thread's lines that only one run has, in this step and then in the one before."""
    if not (one.has_steps and other.has_steps):
        return
    sides = [[line for line in run.trainer.line_values() if not line.thread] for run in (one, other)]
    for done in (step - 1, step - 2):
        ours, theirs = ([line for line in side if line.steps == done] for side in sides)
        shared = {line.site for line in ours} & {line.site for line in theirs}
        yield from (line for line in (*ours, *theirs) if shared and line.site not in shared)
