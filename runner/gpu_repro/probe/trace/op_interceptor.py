"""Intercept only the ops that may vary, at no cost to the rest.

A dispatch mode calls into Python for every view and addition, which more than doubles a CPU-bound step. Every op passes
the dispatch key BackendSelect, below autograd, where only factories have a kernel. We register one there for each op
that we care about.
"""

import functools
import sys
import threading
from typing import Any

import torch
from torch.utils.data import get_worker_info

from .. import torch_compat
from ..context import Context
from ..steps.threads import Observers
from .failures import Failures
from .op_facts import FACTS, INNER, LOOKUPS, OpFacts
from .op_origins import Origins
from .op_replay import OpReplay
from .wrapped_numbers import call_op

KEY = "BackendSelect"
SKIPPED_KEYS = (KEY, "CompositeImplicitAutograd")  # an op with such a kernel is a factory, or is made of other ops
BELOW = torch_compat.dispatch_keys_after(torch_compat.DispatchKey.BackendSelect)


class _Thread(threading.local):
    """Per thread: whether one of our kernels is running."""

    inside = False  # an op's kernel calls other ops


class OpInterceptor:
    """Sends the training thread's ops that may vary to `OpReplay`, from its creation until exit."""

    def __init__(
        self, context: Context, observers: Observers, origins: Origins, failures: Failures, replay: OpReplay
    ) -> None:
        self._origins = origins
        self._failures = failures
        self._observers = observers
        self._replay = replay
        self._thread = _Thread()
        self._libraries: dict[str, torch.library.Library] = {}
        self._known: set[str] = set()
        self._modules = 0
        self._active = True
        self._register()
        self._record = context.record
        context.after_step.append(self._after_step)
        context.before_exit.append(self._stop)

    def _after_step(self) -> None:
        if self._record.steps == 0:
            self._register()

    def _register(self) -> None:
        """Register a kernel for each new op of interest. Imports and the first step may bring ops of their own."""
        self._modules = len(sys.modules)
        for name in set(torch_compat.all_op_names()) - self._known:
            self._known.add(name)
            if any(torch_compat.has_kernel_for_key(name, key) for key in SKIPPED_KEYS) or INNER.match(name):
                continue
            namespace, _, rest = name.partition("::")
            base, _, overload = rest.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), base, None), overload or "default", None)
            if op is not None and (self._replay.wants(FACTS[op]) or LOOKUPS.match(name)):
                if namespace not in self._libraries:
                    self._libraries[namespace] = torch.library.Library(namespace, "IMPL")
                self._libraries[namespace].impl(op, self._kernel(op, FACTS[op]), KEY, with_keyset=True)

    def _kernel(self, op: Any, facts: OpFacts) -> Any:
        """Make the BackendSelect kernel for one op."""
        redispatch = torch_compat.redispatch_of(op)
        thread, observers, replay = self._thread, self._observers, self._replay

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            below = functools.partial(redispatch, keys & BELOW)
            if thread.inside or observers.lead.busy or not self._active or not self._on_training_thread():
                return call_op(op, below, args, kwargs)
            thread.inside, compiler = True, torch_compat.set_eval_frame(None)
            try:
                try:
                    if len(sys.modules) != self._modules:
                        self._register()
                    self._origins.mark()
                except Exception as error:
                    self._failures.add(facts.name, error)
                return replay.handle(facts, lambda: call_op(op, below, args, kwargs), args, kwargs)
            finally:
                thread.inside = False
                torch_compat.set_eval_frame(compiler)

        return kernel

    def _on_training_thread(self) -> bool:
        """Whether this is the training thread, or a backward pass is running, which has threads of its own."""
        if self._observers.lead.in_backward:
            return True
        return threading.get_ident() == self._observers.lead.thread.ident and get_worker_info() is None

    def _stop(self) -> None:
        self._active = False
