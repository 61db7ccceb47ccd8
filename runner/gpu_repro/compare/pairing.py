"""Decide which process of one run is compared with which of another."""

from gpu_repro.recording.process_record import Process
from gpu_repro.recording.run_folder import Recording


def paired(recording: Recording, other: Recording) -> list[Process]:
    """Return the processes that are compared step by step, in the order of their counterparts in `other`."""
    ours, theirs = _in_step(recording, other), _in_step(other, recording)
    if [process.role.command for process in ours] == [process.role.command for process in theirs]:
        return ours
    # Their arguments hold something of the run's own, such as a temporary path.
    return sorted(ours, key=lambda process: (process.role.rank or 0, process.role.child, process.started))


def pooled(recording: Recording, other: Recording) -> list[Process]:
    """Return the rest: pools' workers, threads, and helpers of the trainers. Their work is compared as a whole."""
    in_step = {process.path for process in _in_step(recording, other)}
    return [one for one in recording.processes if (one.unit or one.ended) and one.path not in in_step]


def _in_step(recording: Recording, other: Recording) -> list[Process]:
    # By chance, one thread may do in one run what two share in the other.
    has_thread_pool = any(one.role.thread and one.pooled for one in other.main_trainers)
    return [one for one in recording.main_trainers if not (one.pooled or (one.role.thread and has_thread_pool))]
