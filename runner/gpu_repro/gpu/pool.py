"""Work through the cases on several sets of cards at once."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

Job = TypeVar("Job")
Lane = TypeVar("Lane")


def spread(
    jobs: Sequence[Job], lanes: Sequence[Lane], work: Callable[[Job, Lane], None], stop: threading.Event
) -> None:
    """The first failure sets `stop`, and is raised once every lane has cleaned up."""
    waiting = deque(jobs)
    failures: list[BaseException] = []

    def drain(lane: Lane) -> None:
        try:
            while not stop.is_set():
                try:
                    job = waiting.popleft()
                except IndexError:
                    return
                work(job, lane)
        except BaseException as failure:
            failures.append(failure)
            stop.set()

    threads = [threading.Thread(target=drain, args=(lane,)) for lane in lanes[1 : len(jobs)]]
    for thread in threads:
        thread.start()
    try:
        drain(lanes[0])  # in this thread, which signals reach
        for thread in threads:
            thread.join()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
