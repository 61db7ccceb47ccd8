"""Count an update as one step even if a library splits it into several calls of an optimizer's `step`.

DeepSpeed's ZeRO makes one call for each parameter group or sub-group, and shows the optimizer only that part. Pyro has
an optimizer for each parameter, and steps them in an order that changes from run to run.
"""

import threading
import weakref
from typing import Any

from ..context import Context
from ..patching import Function
from .observer import OPTIMIZER, Observer
from .threads import Observers

WHOLE_UPDATES = (
    ("deepspeed.runtime.zero.stage_1_and_2", "DeepSpeedZeroOptimizer.step"),
    ("deepspeed.runtime.zero.stage3", "DeepSpeedZeroOptimizer_Stage3.step"),
    ("pyro.optim.optim", "PyroOptim.__call__"),
)


class JoinedOptimizer:
    """Every tensor that the parts of an update have changed. The observer takes it for their optimizer.

    Under ZeRO 3 these are the only place where the weights can be read between two steps.
    """

    def __init__(self) -> None:
        self.param_groups: list[dict[str, list[Any]]] = [{"params": []}]
        self.was_updated = False

    def add(self, optimizer: Any) -> None:
        tensors = self.param_groups[0]["params"]
        known = set(map(id, tensors))
        tensors += [one for group in optimizer.param_groups for one in group["params"] if id(one) not in known]
        self.was_updated = True


class SplitUpdates(threading.local):
    """Knows whether this thread is inside one of WHOLE_UPDATES."""

    current: JoinedOptimizer | None = None

    def before_part(self, observer: Observer, optimizer: Any) -> None:
        """Take note of an optimizer's `step` inside another update."""
        if self.current is not None:
            self.current.add(optimizer)
            if observer.unit != OPTIMIZER:
                observer.observe(observer.before_update, self.current)


def watch(context: Context, observers: Observers) -> SplitUpdates:
    """Report each whole update as one step. One that is skipped, as after an overflow, is none."""
    updates = SplitUpdates()
    by_owner: weakref.WeakKeyDictionary[Any, JoinedOptimizer] = weakref.WeakKeyDictionary()

    def update(original: Function, owner: object, *args: Any, **kwargs: Any) -> Any:
        observer = observers.here()
        if observer.in_update:
            return original(owner, *args, **kwargs)
        joined = by_owner.setdefault(owner, JoinedOptimizer())
        observer.in_update, updates.current, joined.was_updated = True, joined, False
        try:
            result = original(owner, *args, **kwargs)
        finally:
            observer.in_update, updates.current = False, None
        if joined.was_updated:
            observer.observe(observer.after_update, joined)
        return result

    for module, path in WHOLE_UPDATES:
        context.patch(module, path, update)
    return updates
