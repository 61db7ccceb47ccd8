"""Record how long each op takes, in the few steps after the warm-up."""

from typing import Any

from ..context import Context
from ..protocol.events import OpsProfiled
from ..protocol.settings import PROFILED_STEPS
from ..protocol.timing import FEWEST_WARMUP_STEPS


def install(context: Context, torch: Any) -> None:
    """Run torch's profiler for `PROFILED_STEPS` steps after the warm-up."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    running: list[Any] = []

    def after_step() -> None:
        done = context.record.steps + 1 - max(context.settings.warmup, FEWEST_WARMUP_STEPS)
        if done == 0 and not running:
            device = [torch.profiler.ProfilerActivity.CUDA] if torch.cuda.is_initialized() else []
            running.append(torch.profiler.profile(activities=activities + device))
            running[0].start()
        elif done == PROFILED_STEPS and running:
            profile = running.pop()
            profile.stop()
            # Whichever side is slower delays the step: the cuBLAS workspace costs only CPU time.
            times = {
                op.key: max(op.self_cpu_time_total, op.self_device_time_total) / PROFILED_STEPS / 1e3
                for op in profile.key_averages()
                if op.key.startswith("aten::")
            }
            context.record.event(OpsProfiled(times))

    def before_exit() -> None:
        if running:
            running.pop().stop()

    context.after_step.append(after_step)
    context.before_exit.append(before_exit)
