"""Turn what the script does (calls, backward passes, updates) into fingerprints and steps."""

import itertools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable
from types import NoneType
from typing import Any

import torch

from . import stopping, versions
from .clock import Elapsed, StepClock
from .context import Context
from .fingerprint import Fingerprinter
from .journal import Journal
from .settings import UNITS
from .shield import tracing, unseen
from .switches import flags_in_force
from .tensors import PLAIN, tensors_in
from .weights import Named, Weights

FORWARD, BACKWARD, OPTIMIZER = UNITS
FLUSH_STEPS, FLUSH_SECONDS = 16, 1.0
LOADER_SAMPLE = 1 << 12  # values per tensor; a whole batch is hashed when it reaches the model

Observation = tuple[Callable[..., None], tuple[Any, ...]]


class Observer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._record = context.record
        self.fingerprinter = Fingerprinter(os.path.join(context.settings.scratch, "kernels"))
        self.weights = Weights(on_death=self._on_death)
        self._inherited: list[object] = []
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        # Freeing the parent's CUDA events in a forked child would abort it.
        self._inherited.append({key: value for key, value in vars(self).items() if key != "_inherited"})
        self.thread = threading.get_ident()
        self.depth = 0  # inside a module, a loader or a backward pass, module calls are not outermost
        self.in_backward = False
        self.in_update = False
        self.captured: list[Observation] | None = None  # during CUDA-graph capture
        self._journal = Journal(self._context, self.fingerprinter)
        self._clock = StepClock(self.fingerprinter)
        self.busy = self._ended = self._stopped = False
        self.unit: str | None = None
        self._limit: int | None = None
        self._flags: object = None
        self._initial: set[int] = set()
        self._unscaled: torch.Tensor | None = None
        self._leaves: list[torch.Tensor] = []
        self._weights_due = False
        self._last_model: Callable[[], object] = lambda: None
        self._given: list[Any] = []  # the memory of the call's inputs
        self._flushed = 0.0
        self._activations: weakref.WeakSet[Any] = weakref.WeakSet()

    def observe(self, method: Callable[..., None], *args: Any) -> None:
        """The one way in. Whatever goes wrong in `method` stays out of the script."""
        if self._stopped and method in (self.before_backward, self.before_update, self._step_call):
            stopping.leave_now()
        if self.busy or self._ended or self._record.broken or tracing():
            return
        if self.captured is not None:
            self.captured.append((method, args))
            return
        self.busy, began = True, time.perf_counter()
        try:
            unseen(method, *args)
            self._clock.own_seconds += time.perf_counter() - max(began, self._clock.started or 0)
        except Exception:
            self._record.fault()
        finally:
            self.busy = False
        if self._stopped:
            stopping.unwind()

    def at_exit(self) -> None:
        self.captured = None
        self.observe(self.finish)

    def is_model_call(self, module: torch.nn.Module) -> bool:
        """Losses, metrics and transforms have no parameters, and what they get is not the batch."""
        elsewhere = threading.get_ident() != self.thread
        if (elsewhere and self.unit is not None) or torch.utils.data.get_worker_info() is not None:
            return False
        if self._last_model() is module:
            return True
        if isinstance(module, torch.jit.ScriptModule) or unseen(next, module.parameters(), None) is not None:
            self._last_model = weakref.ref(module)
            return True
        return False

    @property
    def _step_call(self) -> Callable[..., None] | None:
        return self.before_forward if self.unit == FORWARD else None

    def loaded(self, batch: object) -> None:
        self._close_manual_update()
        self._journal.data("loader", [_sample(tensor) for tensor in tensors_in(batch)])

    def before_forward(self, module: torch.nn.Module, inputs: object, training: bool) -> None:
        self._close_manual_update()
        self.weights.notice(module, changed=False)
        if self._starting():
            self._first_sight([*module.parameters(), *module.buffers()])
        tensors = tensors_in(inputs)
        self._given = list(map(_storage, tensors))
        # What a model computed is not data, even when it is detached: a hidden state, a fake image.
        data = [t for t, s in zip(tensors, self._given, strict=True) if not (t.requires_grad or s in self._activations)]
        self._journal.data("batch" if training else "input", data)

    def after_forward(self, module: torch.nn.Module, output: object, training: bool) -> None:
        counts = self.unit in (None, FORWARD)
        elapsed = self._clock.stop() if counts else None
        outputs = tensors_in(output)
        given, self._given = self._given, []
        for storage in map(_storage, outputs):
            if storage is not None and not any(storage is other for other in given):
                self._activations.add(storage)
        if self._starting():
            self._first_sight(list(module.parameters()))  # a lazy module has only now made them
        if not training:
            self._journal.data("output", outputs)
        elif counts:
            self._journal.data("output", outputs, only=FORWARD)
        if elapsed is not None:
            self._close_step(FORWARD, elapsed)
            self._stop_if_due()

    def scaled(self, loss: object) -> None:
        self._unscaled = loss.detach() if isinstance(loss, torch.Tensor) else None

    def before_backward(self, roots: object, inputs: object, is_loss: bool) -> None:
        """`is_loss` is false for `autograd.grad`, which beside an optimizer is only a part of the loss."""
        if self.unit == OPTIMIZER and not is_loss:
            return
        self._close_manual_update()
        losses = tensors_in(roots)
        if self.unit != OPTIMIZER:
            self._leaves = [t for t in tensors_in(inputs) if t.is_leaf] or _leaves_of(losses)
            self.weights.notice_leaves(self._leaves)
            if self.unit != BACKWARD:
                self._first_sight([leaf for leaf in self._leaves if isinstance(leaf, torch.nn.Parameter)])
                self._first_sight(self._leaves, only=BACKWARD)
        for loss in losses if self._unscaled is None else [self._unscaled]:
            self._journal.loss(loss, **({} if is_loss else {"only": BACKWARD}))
        self._unscaled = None

    def after_backward(self, returned: object) -> None:
        if self.unit == OPTIMIZER:
            return
        elapsed = self._clock.stop()
        leaves, self._leaves = self._leaves, []
        if returned is None:
            self._journal.named("gradients", _gradients(self.weights.names_of(leaves), leaves), only=BACKWARD)
        else:
            self._journal.data("gradients", tensors_in(returned), only=BACKWARD)
        self._close_step(BACKWARD, elapsed)
        self._weights_due = True

    def before_update(self, optimizer: Any) -> None:
        self._weights_due = False
        if self.unit != OPTIMIZER:
            self._first_sight(self.weights.notice_optimizer(optimizer)[1])

    def after_update(self, optimizer: Any) -> None:
        # Gradients are read here, not before the update, because a closure computes them inside it.
        elapsed = self._clock.stop()
        self._weights_due = False
        self._retire()
        self._journal.named("gradients", _gradients(*self.weights.notice_optimizer(optimizer)))
        self._journal.named("weights", self.weights.current())
        self._close_step(OPTIMIZER, elapsed)
        self._stop_if_due()

    def finish(self) -> None:
        if self.unit is None or self._ended:
            return
        self._limit = None
        self._close_manual_update()
        self._retire()
        self._journal.named("final", self.weights.current())
        self._journal.plain({"t": "versions", "versions": self._versions()})
        self._journal.plain({"t": "end", "stopped": self._stopped})
        self._ended = True
        self._journal.flush(wait=True)
        self._record.status("stopped" if self._stopped else "ended")

    def _versions(self) -> dict[str, str]:
        gpu = self.fingerprinter.gpu
        method = {} if gpu is None else {"fingerprint": self.fingerprinter.hasher.method}
        return versions.loaded_versions(gpu) | method

    def _starting(self) -> bool:
        """Whether the first step of the strongest unit may still be ahead."""
        return self.unit is None or (self.unit == FORWARD and torch.is_grad_enabled())

    def _first_sight(self, tensors: list[torch.Tensor], **tags: str) -> None:
        new = {id(t) for t in tensors if not torch.nn.parameter.is_lazy(t)} - self._initial
        if new:
            self._initial |= set() if tags else new
            found = [(name, t) for name, t in zip(*self.weights.current(), strict=True) if id(t) in new]
            self._journal.named("initial", (tuple(n for n, _ in found), [t for _, t in found]), **tags)

    def _close_manual_update(self) -> None:
        """Without an optimizer, the update is known to be over only when the next step begins."""
        if self._weights_due:
            self._weights_due = False
            self._journal.named("weights", self.weights.current(), only=BACKWARD, late=True)
            self._stop_if_due()

    def _close_step(self, unit: str, elapsed: Elapsed) -> None:
        if unit != self.unit:
            self.unit, self._record.steps = unit, 0
            self._limit = stopping.limit_for(self._context, unit)
            self._journal.plain({"t": "role", **versions.role(self._context.settings.roots)})
            self._journal.plain({"t": "versions", "versions": self._versions()})
        self._journal.step(unit, elapsed)
        for callback in self._context.after_step:
            callback()
        self._record.steps += 1
        now = time.monotonic()
        if self._record.steps % FLUSH_STEPS == 1 or now > self._flushed + FLUSH_SECONDS:
            self._flushed = now
            self._flush()
        self._clock.start()

    def _flush(self) -> None:
        if (flags := flags_in_force(torch)) != self._flags:
            self._flags = flags
            self._journal.plain({"t": "flags", "flags": flags})
        self._journal.flush()
        self._record.status("running")

    def _stop_if_due(self) -> None:
        if self._limit is not None and self._record.steps >= self._limit:
            self._stopped = True
            self.finish()

    def _on_death(self) -> None:
        if self.unit is not None and self.captured is None and threading.get_ident() == self.thread:
            self.observe(self._retire)

    def _retire(self) -> None:
        """A model that lives in a function is gone before the process ends."""
        self._journal.named("final", self.weights.take_dead())


_gradient = operator.attrgetter("grad")


def _gradients(names: tuple[str, ...], parameters: list[torch.Tensor]) -> Named:
    gradients = list(map(_gradient, parameters))
    if NoneType not in set(map(type, gradients)):
        return names, gradients
    present = [gradient is not None for gradient in gradients]
    return tuple(itertools.compress(names, present)), list(itertools.compress(gradients, present))


def _storage(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if type(tensor) in PLAIN and tensor.layout is torch.strided else None


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_cuda or _storage(tensor) is None or tensor.is_nested or tensor.numel() <= LOADER_SAMPLE:
        return tensor
    return tensor.detach().reshape(-1)[:: tensor.numel() // LOADER_SAMPLE | 1]


def _leaves_of(roots: list[torch.Tensor]) -> list[torch.Tensor]:
    leaves, seen = [], set()
    stack = [root.grad_fn for root in roots]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if isinstance(getattr(node, "variable", None), torch.Tensor):
                leaves.append(node.variable)
            stack.extend(child for child, _ in node.next_functions)
    return leaves[::-1]  # in the order of the forward pass, as parameters are
