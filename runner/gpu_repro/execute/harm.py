"""Signs that overlapping has changed what runs did. Such runs count for nothing, and start again alone."""

import itertools
import re
import time
from collections.abc import Sequence

from gpu_repro.analysis.trouble import REFUSAL, trouble_with
from gpu_repro.results import Result

OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED", re.IGNORECASE)
FAILED = "a run failed beside others"
BY_THE_CLOCK = "the script seems to stop by the clock"


def harm_in(results: Sequence[Result], check_started: float) -> str | None:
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


def _clock_seeds(result: Result, check_started: float) -> set[int]:
    """The trail keeps main threads apart, and only as long as they take one path."""
    seeds = {int(note.value) for note in result.notes("seed") if re.fullmatch("[0-9]{10}", note.value)}
    return {seed for seed in seeds if check_started - 1 <= seed <= time.time() + 1}


def _missing(result: Result) -> list[bool]:
    return [bool(found.missing) for group in (result.readings, result.outputs) for found in group.values()]


def _differ_only_in_length(one: Result, other: Result) -> bool:
    """As under a time limit, which the waits for their turns use up."""
    if not (one.trainers and other.trainers) or one.step_count == other.step_count:
        return False
    shorter, longer = sorted((result.trainers[0].curves.loss.tobytes() for result in (one, other)), key=len)
    return longer.startswith(shorter)
