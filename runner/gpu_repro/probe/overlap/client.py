"""The run's side of overlapping: start up and warm up beside the others, then step only in its turns."""

import fcntl
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ..patching import is_imported
from ..protocol import turn_taking
from ..protocol.settings import ProbeSettings
from ..protocol.turn_taking import SerialReason
from .stagger import LAST, Stagger

MEMORY_SHARE = 0.6  # if all runs' caches together would take more of the GPU, each is emptied between turns


class Turns:
    """Takes turns on the GPU as the host orders. It does nothing in a run that is alone, or in a child process."""

    def __init__(self, settings: ProbeSettings) -> None:
        self._settings = settings
        self._pid: int | None = None
        self._free = True
        self._request = self._ticks = self._until = self._settling = 0
        self.prefetch = 0
        if settings.group_size:
            self._open()

    def _open(self) -> None:
        folder = self._settings.records
        try:
            self._state = os.open(os.path.join(folder, turn_taking.STATE), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        except FileExistsError:
            return
        self._order = os.open(os.path.join(folder, turn_taking.ORDER), os.O_RDONLY)
        self._stagger = Stagger(os.path.join(folder, turn_taking.TRAIL), self._settings.leader, self._stay_behind)
        self._pid = os.getpid()
        self._publish(turn_taking.FREE)
        self._stagger.reach("start")
        sys.meta_path.insert(0, self)

    @property
    def active(self) -> bool:
        return self._pid is not None and self._pid == os.getpid()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """Report an import as a point of progress, at which a follower checks its distance. It finds nothing."""
        self.reach(name)

    def reach(self, point: str) -> None:
        """Report a point of progress. The more points there are, the more closely a follower can follow."""
        if self._free and self.active and threading.current_thread() is threading.main_thread():
            self._stagger.reach(point)

    def warm_up(self) -> None:
        """Wait for the host before the first use of the model. Another check may be timing steps on this GPU."""
        if self.active and self._free and not self._request:
            self._stagger.reach("warm-up")
            self._ask(turn_taking.READY)
            self._publish(turn_taking.FREE)

    def claim(self) -> None:
        """Go on only in turns. Kernels that are chosen by timing need that from the start."""
        if self.active and self._free:
            self._park()

    def tick(self, steps: int) -> bool:
        """Count a step, and wait if the turn is over. Returns whether the next step can be timed."""
        if not self.active:
            return True
        self._ticks += 1
        if self._free and steps + 1 < self._settings.warmup:
            self._stagger.reach(f"step {self._ticks}")
        elif self._free or self._ticks >= self._until:
            self._park()
        self._settling -= 1
        return not self._free and self._settling < 0

    def leave(self) -> None:
        """Wait for the other runs before exiting, since tearing one down would disturb the timing of the next."""
        if self.active:
            self._go_idle()
            self._pid = None
            self._ask(turn_taking.LEAVING)

    def alone(self, reason: SerialReason, detail: str = "") -> None:
        """Ask to run alone, as sharing could change this run. If it shares, this waits for the host to restart it."""
        if self._settings.group_size > 1 or (self._settings.group_size and reason == SerialReason.MEMORY):
            folder = self._settings.records
            os.write(
                os.open(os.path.join(folder, turn_taking.ALONE), os.O_WRONLY | os.O_CREAT, 0o644),
                f"{reason.name} {detail}\n".encode(),
            )
            self._order = os.open(os.path.join(folder, turn_taking.ORDER), os.O_RDONLY)
            self._wait_until(lambda: False)

    def _park(self) -> None:
        self._go_idle()
        self._until = self._ask(turn_taking.PARKED)
        self._settling = 1 + self.prefetch  # the GPU was idle, and the loader's workers have got ahead
        self._publish(turn_taking.TURN)

    def _go_idle(self) -> None:
        if is_imported("torch"):
            from .. import torch_compat

            if torch_compat.cuda_started() and not self._make_room(sys.modules["torch"].cuda):
                self.alone(SerialReason.MEMORY)
        if self._free:
            self._free = False
            self._stagger.reach(LAST)

    def _make_room(self, cuda: Any) -> bool:
        """Free cached memory if needed, and return whether there was enough.

        Else cuDNN silently takes other kernels.
        """
        for gpu in range(cuda.device_count()):
            stats = cuda.memory_stats(gpu)
            if stats.get("num_ooms") or stats.get("num_alloc_retries"):
                return False
            reserved = stats.get("reserved_bytes.all.current", 0)
            if reserved and not cuda.is_current_stream_capturing():
                try:
                    cuda.synchronize(gpu)
                except RuntimeError:  # the script's own CUDA error, which it will meet itself
                    continue
                if reserved * self._settings.group_size > MEMORY_SHARE * cuda.get_device_properties(gpu).total_memory:
                    cuda.empty_cache()
        return True

    def _ask(self, doing: str) -> int:
        """Publish a request, and wait for the host's answer: the tick up to which we may go."""
        self._request += 1
        self._publish(doing)
        answer: list[str] = []

        def answered() -> bool:
            answer[:] = turn_taking.get(self._order)
            return answer[:1] == [str(self._request)]

        self._wait_until(
            answered, turn_taking.POLL_SECONDS if doing == turn_taking.PARKED else turn_taking.SLOW_POLL_SECONDS
        )
        return int(answer[1])

    def _stay_behind(self, is_clear: Callable[[], bool]) -> None:
        self._publish(turn_taking.BEHIND)
        self._wait_until(is_clear)
        self._publish(turn_taking.FREE)

    def _wait_until(self, condition: Callable[[], bool], poll: float = turn_taking.SLOW_POLL_SECONDS) -> None:
        while not condition():
            try:
                fcntl.flock(self._order, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(poll)
            else:  # the host is gone, and nobody else will end us
                self._pid = None
                os._exit(turn_taking.CUT_OFF)

    def _publish(self, doing: str) -> None:
        turn_taking.put(self._state, *turn_taking.State(doing, os.getpid(), self._request, self._ticks, self.prefetch))
