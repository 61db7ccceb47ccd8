"""Record how far each of torch's learning-rate schedulers has counted.

One that starts afresh after a resume gives the right rate until its next milestone, which a short check never reaches.
"""

import weakref
from typing import Any

from torch.optim import lr_scheduler

from ..context import Context
from ..patching import Function, around
from ..protocol.events import SchedulersAt
from ..protocol.settings import StepUnit
from ..steps.threads import Observers


class Schedulers:
    def __init__(self, context: Context, observers: Observers) -> None:
        self._context, self._observers = context, observers
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        for kind in {kind for kind in vars(lr_scheduler).values() if isinstance(kind, type)}:
            if kind.__module__ == lr_scheduler.__name__ and hasattr(kind, "step") and "__init__" in vars(kind):
                around(kind, "__init__", self._make)  # not all of them call their base's

    def _make(self, original: Function, scheduler: object, /, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        self._made[id(scheduler)] = scheduler

    def record(self) -> None:
        """An ExponentialLR is left out, as it needs only the optimizer's last rate."""
        if self._observers.lead.unit != StepUnit.OPTIMIZER:  # the count of steps is still to start again
            return
        counting = [one for one in self._made.values() if type(one) is not lr_scheduler.ExponentialLR]
        counts = [(type(one).__name__, vars(one).get("last_epoch")) for one in counting]
        if found := tuple((name, count) for name, count in counts if isinstance(count, int)):
            self._context.record.event(SchedulersAt(found))
