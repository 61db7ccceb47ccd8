"""Time slicing, the host's side of overlapping: runs start up together, and then take turns at stepping.

A round takes every run to the same step. The order is reversed each round, so that drift cancels.
A run keeps a round behind its leader, so that the second which must lie between them is spent on other turns.
"""

import fcntl
import math
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from gpu_repro.execute.overlap.gpu_locks import GpuLock
from gpu_repro.execute.overlap.interference import MustRunAlone
from gpu_repro.execute.supervise import POLL_SECONDS, Watch, pause
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.probe.protocol import turn_taking
from gpu_repro.probe.protocol.turn_taking import SerialReason
from gpu_repro.recording.manifest import Exit

FEWEST_TICKS = 5
# Short turns cancel more of the machine's drift, and long ones lose fewer steps. A GPU needs some time to be sampled.
SHORTEST_SECONDS, SHORTEST_ON_GPU, LONGEST_SECONDS = 0.06, 0.35, 2.0
SHARE_OF_ELAPSED = 0.05  # turns grow with the run
TICKS_PER_PREFETCHED = 8  # a loader's head start from the pause must be a small part of a turn
OTHER_ACTIVITY_SECONDS = 5
STUCK_SECONDS = 10
SOON_TICKS, SOON_SHARE = 4, 0.02  # a script may take a few more steps before it looks at the clock
SPARE_MEMORY = 0.1  # of the host's
WAITING = (turn_taking.BEHIND, turn_taking.READY, turn_taking.PARKED, turn_taking.LEAVING)


class Slot:
    """The host's end of the protocol with one run. Create it before the run starts."""

    def __init__(self, records: Path, leader: "Slot | None") -> None:
        self.leader = leader
        self.lag: int = leader.lag + 1 if leader else 0  # in rounds
        self.trail = records / turn_taking.TRAIL
        self.trail.touch()
        self._records = records
        self._order = os.open(records / turn_taking.ORDER, os.O_RDWR | os.O_CREAT, 0o644)
        fcntl.flock(self._order, fcntl.LOCK_EX)
        self._state_file: int | None = None
        self.state = turn_taking.State()
        self.ending: Exit | None = None
        self.rounds: list[float] = []  # when it finished each
        self.arrived = math.inf  # when it was done with starting up
        self.left: float | None = None  # when it had taken its last step
        self.left_after_pause = False  # soon after one, that is

    def read(self) -> None:
        """Update `state` from the file that the run writes."""
        if self._state_file is None and (self._records / turn_taking.STATE).exists():
            self._state_file = os.open(self._records / turn_taking.STATE, os.O_RDONLY)
        if self._state_file is not None and (words := turn_taking.get(self._state_file)):
            state = turn_taking.State(words[0], *map(int, words[1:]))
            if (state.request, state.doing) not in self._answered():
                self.state = state
        if self.left is None and (self.ending or self.state.doing == turn_taking.LEAVING):
            self.left = time.time()
        if self.state.doing in (turn_taking.PARKED, turn_taking.LEAVING):
            self.arrived = min(self.arrived, time.monotonic())

    def _answered(self) -> list[tuple[int, str]]:
        """Return the stale states to ignore. A run that has not yet seen our answer still says that it waits."""
        words = turn_taking.get(self._order)
        return [(int(words[0]), doing) for doing in (turn_taking.READY, turn_taking.PARKED)] if words else []

    def answer(self, until: int, doing: str) -> None:
        """Let the waiting run go on, up to the tick `until`."""
        turn_taking.put(self._order, self.state.request, until)
        self.state = self.state._replace(doing=doing)

    def require_able_to_share(self) -> None:
        """Raise MustRunAlone if the run has said that it cannot share the machine, or waits for ever."""
        if (
            self.leader
            and self.state.doing == turn_taking.BEHIND
            and time.monotonic() > self.leader.arrived + STUCK_SECONDS
        ):
            # A wait counts towards no timeout.
            raise MustRunAlone("the script freezes its clock", in_every_case=True)
        path = self._records / turn_taking.ALONE
        name, _, detail = (path.read_text() if path.exists() else "").partition("\n")[0].partition(" ")
        if name in SerialReason.__members__:
            reason = SerialReason[name]
            raise MustRunAlone(reason.value.format(detail), in_every_case=reason != SerialReason.MEMORY)

    def may_take_turn(self) -> bool:
        """Whether the leader finished this run's next round a second ago. A seed may come from the clock."""
        if self.leader is None:
            return True
        done = self.leader.rounds[len(self.rounds) :]
        return turn_taking.is_past(done[0] if done else self.leader.left)

    def close(self) -> None:
        for file in (self._order, self._state_file):
            if file is not None:
                os.close(file)


class TimeSlicer:
    """Round-robin time slicing: only one of the runs takes steps at a time."""

    def __init__(self, slots: Sequence[Slot], watches: Sequence[Watch], lock: GpuLock, monitor: Monitor):
        self._slots = slots
        self._watches = watches
        self._lock = lock
        # Call it only while we have the lock and all our runs are idle.
        self._measure_other_activity = monitor.measure_other_activity
        self._shortest = SHORTEST_ON_GPU if monitor.uuids else SHORTEST_SECONDS
        self._polled_at = -math.inf
        self._measured_at: float | None = None
        self._targets: list[int] = []  # the tick to which each round goes
        self._turn: tuple[Slot, float, int] | None = None  # whose it is, since when, and from which tick
        self._tick_seconds = math.inf

    def run(self, stop: threading.Event) -> list[Exit]:
        """Give out turns until all runs have ended, and return how each ended."""
        try:
            if self._lock.try_take():  # the runs are still importing, so this costs nothing
                self._measure_other_activity()
            self._lock.release()
            while not all(slot.ending for slot in self._slots):
                if time.monotonic() > self._polled_at + POLL_SECONDS or all(slot.left for slot in self._slots):
                    self._poll_runs()
                for slot in self._slots:
                    slot.read()
                self._schedule()
                pause(stop, turn_taking.POLL_SECONDS if self._turn else turn_taking.SLOW_POLL_SECONDS)
        finally:
            self._lock.release()
        return [slot.ending for slot in self._slots if slot.ending]

    def _poll_runs(self) -> None:
        """Poll every run, and raise MustRunAlone if they cannot go on sharing the machine."""
        self._polled_at = time.monotonic()
        several, all_left = len(self._slots) > 1, all(slot.left for slot in self._slots)
        for slot, watch in zip(self._slots, self._watches, strict=True):
            slot.ending = slot.ending or watch.poll(waiting=slot.state.doing in WAITING and not all_left)
            slot.read()
            slot.require_able_to_share()
            if several and watch.pids - {slot.state.pid}:
                raise MustRunAlone(SerialReason.PROCESSES, in_every_case=True)
            if (
                slot.ending
                and slot.state.doing != turn_taking.LEAVING
                and (several or slot.ending.code == turn_taking.CUT_OFF)
            ):
                raise MustRunAlone("a run did not reach its end beside the others")
        memory = psutil.virtual_memory()
        if several and not all_left and memory.available < SPARE_MEMORY * memory.total:
            raise MustRunAlone(SerialReason.MEMORY)

    def _schedule(self) -> None:
        """End the current turn if it is over, and answer the runs that may go on next."""
        unfinished = [slot for slot in self._slots if slot.left is None]
        if self._turn is not None:
            if self._turn[0].state.doing == turn_taking.TURN and self._turn[0] in unfinished:
                return
            self._end_turn(*self._turn)
            if not unfinished and self._lock.try_take():
                self._measure_other_activity()
            self._lock.release()
        if ready := [slot for slot in unfinished if slot.state.doing == turn_taking.READY]:
            for slot in ready if self._lock.try_take() else ():
                slot.answer(0, turn_taking.FREE)
        elif not unfinished:
            self._lock.release()
            for slot in self._slots:
                slot.answer(0, turn_taking.LEAVING)
        elif all(slot.state.doing == turn_taking.PARKED for slot in unfinished):
            self._begin_turn(unfinished)

    def _begin_turn(self, unfinished: Sequence[Slot]) -> None:
        """Give the next turn to the run that is furthest behind, if the GPU's lock is free."""

        def priority(slot: Slot) -> tuple[int, int, int]:
            done = len(slot.rounds)
            return done + slot.lag, slot.lag, self._slots.index(slot) * (-1 if done % 2 else 1)

        slot = min((slot for slot in unfinished if slot.may_take_turn()), key=priority, default=None)
        if slot is None or not self._lock.try_take():
            return
        self._measured_at = self._measured_at or time.monotonic()
        if time.monotonic() > self._measured_at + OTHER_ACTIVITY_SECONDS:
            self._measure_other_activity()
            self._measured_at = time.monotonic()
        if len(slot.rounds) == len(self._targets):
            self._targets.append(max(other.state.ticks for other in unfinished) + self._round_length())
        self._turn = slot, time.monotonic(), slot.state.ticks
        slot.answer(self._targets[len(slot.rounds)], turn_taking.TURN)

    def _round_length(self) -> int:
        """Return the number of ticks in the next round."""
        so_far = self._targets[-1] * self._tick_seconds if self._targets else 0
        seconds = min(max(self._shortest, SHARE_OF_ELAPSED * so_far), LONGEST_SECONDS)
        prefetch = max(slot.state.prefetch for slot in self._slots)
        length = max(FEWEST_TICKS, round(seconds / self._tick_seconds), TICKS_PER_PREFETCHED * prefetch)
        return length + len(self._targets) % 3  # so that the untimed step does not always fall on one part of a cycle

    def _end_turn(self, slot: Slot, began: float, first_tick: int) -> None:
        """Record the end of a turn, and update the estimate of how long a tick takes."""
        self._turn = None
        slot.rounds.append(time.time())
        is_soon = slot.state.ticks - first_tick <= min(SOON_TICKS, SOON_SHARE * first_tick)
        slot.left_after_pause = slot.left is not None and is_soon
        if slot.left is None and slot.state.ticks > first_tick:
            pace = (time.monotonic() - began) / (slot.state.ticks - first_tick)
            self._tick_seconds = pace if slot is self._slots[0] else min(pace, self._tick_seconds)
