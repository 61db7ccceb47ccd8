"""Run the cases of a check on several groups of GPUs at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import Empty, SimpleQueue
from typing import TypeVar

Job = TypeVar("Job")
GpuGroup = TypeVar("GpuGroup")


def spread(
    jobs: Sequence[Job], groups: Sequence[GpuGroup], work: Callable[[Job, GpuGroup], None], stop: threading.Event
) -> None:
    """Call `work(job, gpus)` for every job, with one job at a time on each group of GPUs in `groups`.

    The first failure sets `stop`, which the other jobs should watch, and is raised once they have all cleaned up.
    """
    waiting: SimpleQueue[Job] = SimpleQueue()
    for job in jobs:
        waiting.put(job)
    # In order of time, which futures do not keep. The later ones are mostly jobs that `stop` ended.
    failures: list[BaseException] = []

    def run_jobs(gpus: GpuGroup) -> None:
        try:
            while not stop.is_set():
                try:
                    job = waiting.get_nowait()
                except Empty:
                    return
                work(job, gpus)
        except BaseException as failure:
            failures.append(failure)
            stop.set()

    with ThreadPoolExecutor(max_workers=len(groups)) as pool:
        try:
            others = [pool.submit(run_jobs, gpus) for gpus in groups[1 : len(jobs)]]
            # The first group works in this thread, so that Ctrl-C also interrupts work that does not watch `stop`.
            run_jobs(groups[0])
            wait(others)
        finally:
            stop.set()
    if failures:
        raise failures[0]
