"""Decide whether overlapping could change what runs do: in advance from the spec, and afterwards from recordings."""

import itertools
import os
import re
import time
from collections.abc import Sequence

from gpu_repro.execute.run_context import RunContext
from gpu_repro.plan.runs import Case
from gpu_repro.probe.protocol.events import SeedCall
from gpu_repro.probe.protocol.settings import REFUSAL
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill

PYTHON = re.compile(r"python[\d.]*")
LAUNCHERS = ("torch.distributed.", "accelerate.", "deepspeed", "ray.")
OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED", re.IGNORECASE)
WALL_CLOCK_LIMIT = "the script seems to stop at a wall-clock limit"


class MustRunAlone(Exception):
    """Raised when runs that overlapped do not count, and must start again one at a time. The text says why."""

    def __init__(self, reason: str, in_every_case: bool = False) -> None:
        """`in_every_case` is for what lies in the script, as opposed to one case's need for memory or its failure."""
        super().__init__(reason)
        self.in_every_case = in_every_case


def reason_not_to_overlap(context: RunContext, case: Case) -> str | None:
    """Say why this case's runs cannot overlap, if that is known before any has started."""
    spec = context.spec
    if not context.target.can_overlap:
        return "the back end cannot overlap runs"
    if not _is_one_python(spec, case):
        return "the command may start several processes, or read the clock before the probe is loaded"
    if "TMPDIR" in {*spec.env, *dict(spec.command.env)}:
        return "the runs share a TMPDIR, which the probe would take for each run's own"
    if _results_lie_outside(context, case):
        return "the runs would all be judged by one file outside the project"
    return None


def _is_one_python(spec: Spec, case: Case) -> bool:
    """Whether the command starts a single Python process, with no shell or distributed launcher in front."""
    words = spec.command.argv({**case.values, "seed": "", "out": ""})
    if (spec.gpus_per_run or 1) > 1 or any(word.startswith(LAUNCHERS) for word in words[1:3]):
        return False
    return words[0].endswith(".py") if spec.is_script else bool(PYTHON.fullmatch(os.path.basename(words[0])))


def _results_lie_outside(context: RunContext, case: Case) -> bool:
    """Whether a declared metric file or output lies outside each run's own copy of the project."""
    spec, root = context.spec, context.workspace.root
    names = [*(metric.file for metric in spec.metrics if metric.file), *spec.outputs]
    filled = (fill(name, {**case.values, "seed": "1", "out": str(root)}) for name in names)
    paths = [(spec.workdir / os.path.expanduser(name)).resolve() for name in filled]
    shared = [path.resolve() for path in context.workspace.shared_paths()]
    return any(not path.is_relative_to(root) or any(map(path.is_relative_to, shared)) for path in paths)


def require_no_interference(recordings: Sequence[Recording], check_started: float) -> None:
    """Raise MustRunAlone if these runs, which overlapped, show signs of having affected each other."""
    for recording in recordings:
        failed = not recording.ok and REFUSAL not in recording.log_tail
        if failed and (len(recordings) > 1 or OUT_OF_MEMORY.search(recording.log_tail)):
            raise MustRunAlone("a run failed beside others")
    for one, other in itertools.combinations([recording for recording in recordings if recording.ok], 2):
        if not one.run.is_compared_with(other.run):
            continue
        if _clock_seeds(one, check_started) & _clock_seeds(other, check_started):
            raise MustRunAlone("two runs took one seed from the clock", in_every_case=True)
        if one.run.seed == other.run.seed and _missing_results(one) != _missing_results(other):
            raise MustRunAlone("a run lacks a result that another wrote")
        if one.run.seed == other.run.seed and _differ_only_in_length(one, other):
            raise MustRunAlone(WALL_CLOCK_LIMIT, in_every_case=True)


def _clock_seeds(recording: Recording, check_started: float) -> set[int]:
    """Return the seeds that look like Unix times from this check.

    Staggering covers only the main thread, so two runs can still share one.
    """
    seeds = {int(call.seed) for call in recording.events(SeedCall) if re.fullmatch("[0-9]{10}", call.seed)}
    return {seed for seed in seeds if check_started - 1 <= seed <= time.time() + 1}


def _missing_results(recording: Recording) -> list[bool]:
    """For each declared metric and output, whether the run lacks it."""
    return [bool(found.missing) for group in (recording.readings, recording.outputs) for found in group.values()]


def _differ_only_in_length(one: Recording, other: Recording) -> bool:
    """Whether one loss curve is a prefix of the other. That suggests a time limit, which waiting for turns uses up."""
    if not (one.has_steps and other.has_steps) or one.step_count == other.step_count:
        return False
    shorter, longer = sorted((recording.trainer.series.loss.tobytes() for recording in (one, other)), key=len)
    return longer.startswith(shorter)
