"""Two runs that seed in the same second of the clock could agree only because of that."""

from collections.abc import Hashable, Sequence

from gpu_repro.probe.protocol.events import SeedCall
from gpu_repro.recording.run_folder import Recording

# The next second is not enough: a script may round the time, or read a clock that lags by a tick of the kernel.
APART_SECONDS = 1.02
START_GAP_SECONDS = 1.6  # between runs that are compared. The rest allows for one starting up faster than the other.
CUDA_START_SECONDS = 0.4  # the driver starts one process at a time, so a later run catches up by this for each earlier


def may_share_a_second(one: Recording, other: Recording, every_run: Sequence[Recording]) -> bool:
    """Whether two runs that are compared could have read one second from the clock, and seeded with it.

    They started apart. So that takes an equal seed at about the same time, which no run has had at another time. A seed
    that we do not see, such as one in C, is taken to be set before the first step ends.
    """
    if abs(_first_result(one) - _first_result(other)) < APART_SECONDS and _losses(one) == _losses(other):
        return True
    ours, theirs = _seed_times(one), _seed_times(other)
    close = [seed for seed, time in ours.items() if seed in theirs and abs(time - theirs[seed]) < APART_SECONDS]
    all_times = list(map(_seed_times, every_run)) if close else []
    for seed in close:
        times = [found[seed] for found in all_times if seed in found]
        if max(times) - min(times) < APART_SECONDS:
            return True
    return False


def _first_result(recording: Recording) -> float:
    """Return when a run ended its first step, or when it ended if it took none."""
    return recording.trainer.series.clock[0] if recording.has_steps else recording.exit.clock


def _losses(recording: Recording) -> bytes:
    return recording.trainer.series.loss.tobytes() if recording.has_steps else b""


def _seed_times(recording: Recording) -> dict[Hashable, float]:
    """Return when each line first set each seed."""
    return {(call.site, call.rng, call.seed): call.clock for call in reversed(recording.events(SeedCall))}
