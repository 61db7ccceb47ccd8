"""Where overlapping could change what runs do: what is known in advance, and the signs afterwards."""

import itertools
import os
import re
import time
from collections.abc import Sequence

from gpu_repro.execute.active_run import RunContext
from gpu_repro.plan.runs import Case
from gpu_repro.probe.sources.switches import REFUSAL
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill

PYTHON = re.compile(r"python[\d.]*")
LAUNCHERS = ("torch.distributed.", "accelerate.", "deepspeed", "ray.")
OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED", re.IGNORECASE)
FAILED = "a run failed beside others"
BY_THE_CLOCK = "the script seems to stop by the clock"


def may_overlap(context: RunContext, case: Case) -> bool:
    shares_temp = "TMPDIR" in {
        *context.spec.env,
        *dict(context.spec.command.env),
    }  # the probe takes it for the run's own
    return _is_one_python(context.spec, case) and not shares_temp and not _results_lie_outside(context, case)


def _is_one_python(spec: Spec, case: Case) -> bool:
    """Anything else may start several processes, or read the clock before the probe is there."""
    words = spec.command.argv({**case.values, "seed": "", "out": ""})
    if (spec.gpus_per_run or 1) > 1 or any(word.startswith(LAUNCHERS) for word in words[1:3]):
        return False
    return words[0].endswith(".py") if spec.is_script else bool(PYTHON.fullmatch(os.path.basename(words[0])))


def _results_lie_outside(context: RunContext, case: Case) -> bool:
    """Runs that overlap would then be judged by one and the same file."""
    spec, root = context.spec, context.workspace.root
    names = [*(metric.file for metric in spec.metrics if metric.file), *spec.outputs]
    filled = (fill(name, {**case.values, "seed": "1", "out": str(root)}) for name in names)
    paths = [(spec.workdir / os.path.expanduser(name)).resolve() for name in filled]
    shared = [path.resolve() for path in context.workspace.shared_paths()]
    return any(not path.is_relative_to(root) or any(map(path.is_relative_to, shared)) for path in paths)


def interference_in(results: Sequence[Recording], check_started: float) -> str | None:
    """Why these runs count for nothing, and must start again alone."""
    for result in results:
        failed = trouble_with(result) and REFUSAL not in result.log_tail
        if failed and (len(results) > 1 or OUT_OF_MEMORY.search(result.log_tail)):
            return FAILED
    sound = [result for result in results if not trouble_with(result)]
    for one, other in itertools.combinations(sound, 2):
        if not one.run.is_compared_with(other.run):
            continue
        if _clock_seeds(one, check_started) & _clock_seeds(other, check_started):
            return "two runs took one seed from the clock"
        if one.run.seed == other.run.seed and _missing(one) != _missing(other):
            return "a run lacks a result that another wrote"
        if one.run.seed == other.run.seed and _differ_only_in_length(one, other):
            return BY_THE_CLOCK
    return None


def _clock_seeds(result: Recording, check_started: float) -> set[int]:
    """The trail keeps main threads apart, and only as long as they take one path."""
    seeds = {int(note.value) for note in result.notes("seed") if re.fullmatch("[0-9]{10}", note.value)}
    return {seed for seed in seeds if check_started - 1 <= seed <= time.time() + 1}


def _missing(result: Recording) -> list[bool]:
    return [bool(found.missing) for group in (result.readings, result.outputs) for found in group.values()]


def _differ_only_in_length(one: Recording, other: Recording) -> bool:
    """As under a time limit, which the waits for their turns use up."""
    if not (one.trainers and other.trainers) or one.step_count == other.step_count:
        return False
    shorter, longer = sorted((result.trainers[0].curves.loss.tobytes() for result in (one, other)), key=len)
    return longer.startswith(shorter)
