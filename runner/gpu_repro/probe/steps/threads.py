"""Give each thread that uses torch an observer of its own, so that threads which train at once are followed apart."""

import os
import threading
import time

from .. import torch_compat
from ..context import Context
from ..protocol.settings import StepUnit
from .observer import Observer
from .timing_run import TimingRun

START_SECONDS = 0.5  # for a thread that was started along with the one that has reached the step limit
CATCH_UP_SECONDS = 10
POLL_SECONDS = 0.02


class _Local(threading.local):
    observer: Observer | None = None


class Observers:
    """The observers of one process.

    `main` is the main thread's, and writes the process's own record. Each of the others has a record to itself.
    `lead` is the one whose steps the rest of the probe goes by: the main thread's, unless another thread trains first.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.timing_run = TimingRun(context)
        self.main = Observer(context, context.record, self, threading.main_thread())
        self.has_optimizer = False
        self._others: list[Observer] = []
        self._inherited: list[object] = []
        self._begin()
        os.register_at_fork(after_in_child=self._after_fork)

    def _begin(self) -> None:
        self.local = _Local()  # for speed, hooks try `local.observer` before `here()`
        self.lead = self.main
        self.others_train = False
        self._lock = threading.Lock()

    def _after_fork(self) -> None:
        """Start again in a forked child, whose only thread is its main one."""
        self._inherited.append(self._others)  # freeing the parent's CUDA events would abort the child
        self._others = []
        self.main.after_fork()
        self._begin()

    def restart(self) -> None:
        """Start again for another test. A thread that is in the middle of a step keeps its record."""
        for observer in (*self._others, self.main):
            if not (observer.depth or observer.in_update):
                observer.restart()
        self.lead, self.has_optimizer, self.others_train = self.main, False, False

    def here(self) -> Observer:
        """Return the current thread's observer. Autograd's own threads work for the one that runs a backward pass."""
        if observer := self.local.observer:
            return observer
        if threading.get_ident() == self.main.thread.ident:
            observer = self.main
        elif torch_compat.running_node() is not None:
            return next((one for one in (self.main, *self._others) if one.in_backward), self.lead)
        else:
            observer = self._for_new_thread(threading.current_thread())
        self.local.observer = observer
        return observer

    def _for_new_thread(self, thread: threading.Thread) -> Observer:
        """Take over the observer of a thread that has ended, or make one. A script may start thousands in turn."""
        with self._lock:
            observer = next((one for one in self._others if not one.thread.is_alive()), None)
            if observer is None:
                record = type(self._context.record)(self._context.settings.records)
                observer = Observer(self._context, record, self, thread)
                self._others.append(observer)
            observer.thread = thread
            return observer

    def begins_backward(self, observer: Observer) -> None:
        """Let a thread that starts to train take the lead, unless another is training."""
        if observer is not self.main and not self.others_train:
            with self._lock:  # no thread may change a weight before that has been recorded
                if not self.others_train:
                    self.main.observe(self.main.record_all_initial)
                self.others_train = True
        if not (_trains(self.lead) and self.lead.thread.is_alive()):
            self.lead = observer

    def wait_for_others(self, stopped: Observer) -> None:
        """Before the step limit ends the process, let the other threads that train reach it too."""
        began = time.monotonic()
        while self.others_train and (waited := time.monotonic() - began) < CATCH_UP_SECONDS:
            others = (one for one in (self.main, *self._others) if one is not stopped and one.thread.is_alive())
            if waited > START_SECONDS and not any(_trains(one) and not one.ended for one in others):
                return
            time.sleep(POLL_SECONDS)

    def at_exit(self) -> None:
        """End every record."""
        for observer in (*self._others, self.main):
            observer.at_exit()


def _trains(observer: Observer) -> bool:
    return observer.in_backward or observer.unit in (StepUnit.BACKWARD, StepUnit.OPTIMIZER)
