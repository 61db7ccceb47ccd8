"""Decide whether overlapping could change what runs do: in advance from the spec, and afterwards from recordings."""

import itertools
import os
import re
from collections.abc import Callable, Sequence

from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.scheduling.interface import MustRunAlone
from gpu_repro.plan.runs import Case, Run
from gpu_repro.probe.protocol.settings import REFUSAL
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.placeholders import fill

PYTHON_PROGRAMS = re.compile(r"python[\d.]*|torchrun|accelerate")
WALL_CLOCK_LIMIT = "the script seems to stop at a wall-clock limit"


def reason_not_to_overlap(context: RunContext, case: Case) -> str | None:
    """Say why this case's runs cannot overlap, if that is known before any has started."""
    spec = context.spec
    if not context.target.on_this_machine:
        return "the back end cannot overlap runs"
    program = spec.command.argv({**case.values, "seed": "", "out": ""})[0]
    if not (spec.is_script or PYTHON_PROGRAMS.fullmatch(os.path.basename(program))):
        return "the command is no Python, so we cannot see which files it writes"
    if "TMPDIR" in {*spec.env, *dict(spec.command.env)}:
        return "the runs share a TMPDIR, which the probe would take for each run's own"
    if _results_lie_outside(context, case):
        return "the runs would all be judged by one file outside the project"
    return None


def _results_lie_outside(context: RunContext, case: Case) -> bool:
    """Whether a declared metric file or output lies outside each run's own copy of the project."""
    spec, root = context.spec, context.workspace.root
    names = [*(metric.file for metric in spec.metrics if metric.file), *spec.outputs]
    filled = (fill(name, {**case.values, "seed": "1", "out": str(root)}) for name in names)
    paths = [(spec.workdir / os.path.expanduser(name)).resolve() for name in filled]
    shared = [path.resolve() for path in context.workspace.shared_paths()]
    return any(not path.is_relative_to(root) or any(map(path.is_relative_to, shared)) for path in paths)


def may_have_failed_by_sharing(recording: Recording) -> bool:
    return not recording.ok and REFUSAL not in recording.log_tail


def ended_at_once(recordings: Sequence[Recording]) -> Recording | None:
    """Return a run that ended by itself after one step. A time limit may have passed while they all started up."""
    trained = (one for one in recordings if one.ok and one.has_steps and one.trainer.trains and not one.run.timed)
    return next((one for one in trained if one.step_count == 1 and not one.stopped), None)


def require_no_interference(recordings: Sequence[Recording], steps_alone: Callable[[Run], int]) -> None:
    """Raise MustRunAlone if these runs, which overlapped, show signs of having affected each other."""
    compared = [recording for recording in recordings if recording.ok and not recording.run.timed]
    for one, other in itertools.combinations(compared, 2):
        if one.run.is_repeat_of(other.run):
            if _missing_results(one) != _missing_results(other):
                raise MustRunAlone("a run lacks a result that another wrote")
            if _differ_only_in_length(one, other):
                raise MustRunAlone(WALL_CLOCK_LIMIT)
    if (short := ended_at_once(recordings)) and steps_alone(short.run) > 1:
        raise MustRunAlone(WALL_CLOCK_LIMIT)


def _missing_results(recording: Recording) -> list[bool]:
    """For each declared metric and output, whether the run lacks it."""
    return [bool(found.missing) for group in (recording.readings, recording.outputs) for found in group.values()]


def _differ_only_in_length(one: Recording, other: Recording) -> bool:
    """Whether one loss curve is a prefix of the other. That suggests a time limit, which sharing uses up."""
    if not (one.has_steps and other.has_steps) or one.step_count == other.step_count:
        return False
    shorter, longer = sorted((recording.trainer.series.loss.tobytes() for recording in (one, other)), key=len)
    return longer.startswith(shorter)
