"""Start timing runs until the costs are known well enough. Each has the GPU to itself."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpu_repro.errors import Unfinished
from gpu_repro.plan.runs import Run, timing_run
from gpu_repro.recording.run_folder import Recording
from gpu_repro.timing import between_processes, schedules, within_process
from gpu_repro.timing.schedules import Setting
from gpu_repro.timing.step_times import FEWEST_STEPS
from gpu_repro.timing.timings import Timings

# Half the interval that is narrow enough, in shares of the baseline's step time.
NARROW, NARROW_IF_CPU_BOUND = 0.03, 0.06
GPU_BOUND = 0.9  # utilisation
MOST_REPEATS, MOST_AT_ONCE = 8, 6  # timing runs: for each setting in all, and of any settings in one batch
BUDGET_SHARE = 1 / 3  # after which no more are started, so that the diagnosis has the rest


@dataclass(frozen=True)
class Timer:
    """Times settings against the first of them."""

    sample: Recording  # a usable compared run with steps. Timing runs have its case and its seed.
    execute: Callable[[Sequence[Run]], list[Recording]]
    limit: float | None = None  # a cost that the interval should not straddle
    earlier: Sequence[Recording] = ()  # runs that need not be made again
    most_repeats: int = MOST_REPEATS

    def can_switch(self, settings: Sequence[Setting]) -> bool:
        """Whether the script has the steps for one process to time these."""
        return self.sample.trainer.step_count >= schedules.steps_to_switch(self.sample, len(settings))

    def in_fewest_processes(self, settings: Sequence[Setting]) -> Timings:
        """Time them in one process where that can be done, and else in separate ones."""
        switches = self.can_switch(settings) and not schedules.why_not_switch(settings, [self.sample])
        return self.in_one_process(settings) if switches else self.in_separate_processes(settings)

    def in_one_process(self, settings: Sequence[Setting]) -> Timings:
        """Time them in a process that switches between them, and in more such processes if need be."""
        if not self.can_switch(settings):
            return self._too_few_steps(schedules.steps_to_switch(self.sample, len(settings)))

        def repeat(number: int) -> list[Run]:
            schedule = schedules.schedule_for(settings, self.sample, number)
            return [replace(self._run(settings[0]), steps=schedule.end, schedule=schedule)]

        return self._until_narrow(settings, repeat, 1, within_process.estimate)

    def in_separate_processes(self, settings: Sequence[Setting]) -> Timings:
        """Time each in processes of its own. Their order is reversed each round, so that drift affects all alike."""
        warmup = schedules.first_timed_step(self.sample)
        if self.sample.trainer.step_count < warmup + FEWEST_STEPS:
            return self._too_few_steps(warmup + FEWEST_STEPS)
        runs = {one.name: replace(self._run(one), steps=schedules.steps_apart(self.sample)) for one in settings}

        def estimate(recordings: Sequence[Recording]) -> Timings:
            by_name = {name: [one for one in recordings if one.run == run] for name, run in runs.items()}
            return between_processes.estimate(by_name, warmup)

        return self._until_narrow(settings, lambda number: list(runs.values())[:: -1 if number % 2 else 1], 2, estimate)

    def _run(self, setting: Setting) -> Run:
        run = timing_run(self.sample.run.case, self.sample.run.seed)
        return replace(run, mode=setting.mode, intervention=setting.intervention, base=setting.base)

    def _too_few_steps(self, needed: int) -> Timings:
        has = "`steps` stops the script at" if self.sample.stopped else "the script takes"
        return Timings(why_untimed=f"timing needs {needed} steps, and {has} {self.sample.trainer.step_count}")

    def _until_narrow(
        self,
        settings: Sequence[Setting],
        repeat: Callable[[int], list[Run]],
        wanted: int,
        estimate: Callable[[Sequence[Recording]], Timings],
    ) -> Timings:
        """Carry out `wanted` repeats, and then as many more as the intervals call for."""
        recordings: list[Recording] = []
        timings, unused, done, spent = Timings(), list(self.earlier), 0, 0.0
        try:
            while done < wanted:
                runs = []
                for run in (run for number in range(done, wanted) for run in repeat(number)):
                    with contextlib.suppress(ValueError):
                        recordings.append(unused.pop([one.run for one in unused].index(run)))
                        continue
                    runs.append(run)
                recordings += (made := self.execute(runs))
                spent += _wall_seconds(made)
                timings, done = estimate(recordings), wanted
                has_time = spent <= BUDGET_SHARE * self.sample.request.spec.budget
                more = self._repeats_to_add(settings, timings, recordings, done) if has_time else 0
                at_once = 1 if done == 1 else max(MOST_AT_ONCE // len(repeat(0)), 1)  # a second has started up already
                wanted = min(done + min(more, at_once), self.most_repeats)
        except Unfinished as error:
            return replace(timings, why_untimed=str(error), unfinished=True)
        return timings

    def _repeats_to_add(
        self, settings: Sequence[Setting], timings: Timings, recordings: Sequence[Recording], done: int
    ) -> int:
        """Return how many more repeats would make every interval narrow. On a CPU, only a limit is worth any."""
        if not all(one.ok for one in recordings):
            return 0
        if not timings.ms:  # a script's own time limit may have passed while a run waited, or most steps stalled
            return int(done < 3)
        costs = [cost for setting in settings[1:] if (cost := timings.cost(setting.name, settings[0].name)[0])]
        if not self.sample.on_gpu:
            costs = [cost for cost in costs if self.limit is not None and cost.low < 1 + self.limit < cost.high]
        readings = [sample.utilisation or 0 for recording in recordings for sample in recording.gpu_log.samples]
        narrow = NARROW if max(readings, default=0) >= GPU_BOUND else NARROW_IF_CPU_BOUND
        widest = max(((cost.high - cost.low) / 2 for cost in costs), default=0)
        return max(math.ceil(done * ((widest / narrow) ** 2 - 1)), 0)


def _wall_seconds(batch: Sequence[Recording]) -> float:
    """Runs start up together and wait for the GPU, so their own times add up to more. A replay gets the same number."""
    ends = [one.exit.clock for one in batch]
    return max(ends, default=0) - min((one.exit.clock - one.seconds for one in batch), default=0)
