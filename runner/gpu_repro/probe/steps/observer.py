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

from .. import torch_compat
from ..context import Context
from ..fingerprint.fingerprinter import Fingerprinter
from ..fingerprint.tensors import tensors_in
from ..no_tracing import compiling, tracing, without_tracing
from ..protocol.events import UnseenBackward
from ..protocol.record import Flags, ProcessEnd, ProcessState, Reseeded, Tensors, Versions, WorkloadSummary
from ..protocol.settings import StepUnit
from . import process_info, step_limit
from .model_inputs import ModelInputs, sample
from .record_queue import RecordQueue
from .timer import Elapsed, StepTimer
from .weights import Named, Weights, state_of
from .workload import Workload, graph_of

FORWARD, BACKWARD, OPTIMIZER = StepUnit  # as globals, because every step reads them
FLUSH_STEPS, FLUSH_SECONDS = 16, 1.0

Observation = tuple[Callable[..., None], tuple[Any, ...]]


class Observer:
    """Follows the training of one process. `hooks` tells it what the script does, through `observe`.

    `unit` is what counts as a step. It is None until the first step, and then only rises, from FORWARD over
    BACKWARD to OPTIMIZER. Each rise starts the count of steps again. What matters in one unit alone is recorded
    with `only=`, for the host to drop if the process ends in another.

    `observe` does one of these, by the first state that applies:

    - stopped (`_stopped`): the step limit was reached and SystemExit raised. If training goes on, exit at once.
    - ended (`_ended`), broken (`record.broken`) or `busy`: do nothing.
    - torch is tracing: do nothing, since the tensors hold no values.
    - capturing a CUDA graph (`captured` is a list): keep the call for the graph's replays.
    - otherwise: make the call, and be `busy` meanwhile.

    The observer itself writes `unit` and `busy`. For speed, `hooks` writes the other public state directly:

    - `thread`: the training thread, which is the last one to have begun a backward pass.
    - `depth`: how many model calls, loader calls and backward passes are open. Only at 0 is a call outermost.
    - `in_backward`, `in_update`: a backward pass or an optimizer step is running, so one inside it does not count.
    - `has_optimizer`: the script has made an optimizer.
    - `captured`: set when a capture begins and ends. `at_exit` clears it too.

    `hooks` also tells `weights` of new modules. `trace` only reads the state, and borrows `fingerprinter`.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._record = context.record
        self.fingerprinter = Fingerprinter(os.path.join(context.settings.cache or context.settings.scratch, "kernels"))
        self.weights = Weights(on_deleted=self._on_deleted)
        self.has_optimizer = False
        self._inherited: list[object] = []
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        """Reset the state that belongs to one process, at the start and in a forked child."""
        # Freeing the parent's CUDA events in a forked child would abort it.
        self._inherited.append({key: value for key, value in vars(self).items() if key != "_inherited"})
        self.thread = threading.get_ident()
        self.depth = 0
        self.in_backward = False
        self.in_update = False
        self.captured: list[Observation] | None = None
        self._queue = RecordQueue(self._context, self.fingerprinter)
        self._timer = StepTimer(self.fingerprinter)
        self.busy = self._ended = self._stopped = False
        self.unit: StepUnit | None = None
        self._limit: int | None = None
        self._flags: object = None
        self._initial: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._models: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._unscaled: torch.Tensor | None = None
        self._leaves: list[torch.Tensor] = []
        self._weights_due = False
        self._last_model: Callable[[], object] = lambda: None
        self._new_model = False
        self._flushed = 0.0
        self.model_inputs = ModelInputs()
        self._workload = Workload()

    def observe(self, method: Callable[..., None], *args: Any) -> None:
        """Call one of this observer's methods, if its state allows. An exception in it never reaches the script."""
        if self._stopped and method in (self.before_backward, self.after_update, self._step_call):
            step_limit.exit_now()
        if self.busy or self._ended or self._record.broken:
            return
        if tracing():
            if method == self.before_backward and not compiling():
                self._record.event(UnseenBackward())
            return
        if self.captured is not None:
            self.captured.append((method, args))
            return
        self.busy, began = True, time.perf_counter()
        try:
            without_tracing(method, *args)
            self._timer.own_seconds += time.perf_counter() - max(began, self._timer.started or 0)
        except Exception:
            self._record.fault()
        finally:
            self.busy = False
        if self._stopped:
            step_limit.unwind()

    def at_exit(self) -> None:
        """End the record as the process exits, even in the middle of a capture."""
        self.captured = None
        self.observe(self.finish)

    def is_model_call(self, module: torch.nn.Module) -> bool:
        """Whether an outermost call of `module` is one of a model.

        Losses, metrics and transforms have no parameters, and what they get is not the batch.
        """
        elsewhere = threading.get_ident() != self.thread
        if (elsewhere and self.unit is not None) or torch.utils.data.get_worker_info() is not None:
            return False
        if self._last_model() is module:
            return True
        if not isinstance(module, torch.jit.ScriptModule) and next(state_of(module, "_parameters"), None) is None:
            return False
        self._last_model, self._new_model = weakref.ref(module), True
        return True

    @property
    def _step_call(self) -> Callable[..., None] | None:
        """The method that begins a step while steps are model calls, and None in other units."""
        return self.before_forward if self.unit == FORWARD else None

    def interrupt_timing(self) -> None:
        """Mark the step as interrupted by saving, which is no part of a step's time."""
        self._timer.interrupted = not self.busy or self._timer.interrupted

    def after_load(self, batch: object, loader: Any, seconds: float) -> None:
        """Record a sample of a DataLoader's batch, and how long the script waited for it."""
        self._close_manual_update()
        tensors = tensors_in(batch)
        if workers := getattr(loader, torch_compat.LOADER_WORKERS_ATTRIBUTE, 0):
            self._context.turns.prefetch = workers * torch_compat.prefetch_factor_of(loader)
        rows = _rows(tensors)
        self._queue.add_unnamed(Tensors.LOADER, list(map(sample, tensors)), rows=rows, wait=round(seconds * 1e3, 3))

    def before_forward(self, module: torch.nn.Module, inputs: object, training: bool) -> None:
        """Record a model's input, and its initial weights if it is new. `training` means that gradients are on."""
        self._close_manual_update()
        if self._new_model:
            self._new_model = False
            self.model_inputs.restart_tracking()
            self.weights.notice(module, changed=False)
        if self._starting():
            self._wait_for_gpu()
            if training:
                self._models[id(module)] = module
            self._record_initial([*state_of(module, "_parameters"), *state_of(module, "_buffers")])
        elif training and id(module) not in self._models:  # the next fold, or the next stage
            self._models[id(module)] = module
            self._record_initial([tensor for tensor in state_of(module, "_parameters") if tensor.requires_grad])
        data = self.model_inputs.data_in(inputs)
        self._queue.add_unnamed(Tensors.BATCH if training else Tensors.INPUT, data, rows=_rows(data))
        if not training and self.unit not in (None, FORWARD):
            # A teacher's call is part of the step. So is that of a GAN's generator, which stays in training mode.
            self._timer.interrupted |= id(module) in self._models and not module.training
        elif self._workload.inspections_left:
            self._workload.inspect_call(module, data)
            self._context.turns.reach("first forward")
        if training and self._timer.interrupted:
            self._timer.resume()

    def _wait_for_gpu(self) -> None:
        """If runs overlap, wait until this one may use the GPU. cuDNN's benchmarking needs it to itself."""
        if torch_compat.get_cudnn_benchmark() and torch.cuda.is_initialized():
            self._context.turns.claim()
        self._context.turns.warm_up()

    def after_forward(self, module: torch.nn.Module, output: object, training: bool) -> None:
        """Record a model's output where it counts, and close the step if steps are model calls."""
        counts = self.unit in (None, FORWARD)
        elapsed = self._timer.stop() if counts else None
        outputs = tensors_in(output)
        self.model_inputs.remember_outputs(outputs)
        if self._starting():
            self._record_initial(list(state_of(module, "_parameters")))  # a lazy module has only now made them
        if not training:
            self._queue.add_unnamed(Tensors.OUTPUT, outputs)
        elif counts:
            self._queue.add_unnamed(Tensors.OUTPUT, outputs, only=FORWARD)
        if elapsed is not None:
            self._close_step(FORWARD, elapsed)
            self._stop_if_due()

    def after_seeding(self) -> None:
        """Mark the model calls so far as a dry run, if torch is seeded before any training.

        What a script does before it seeds and trains, such as trying the shapes, is not its result.
        """
        if self.unit == FORWARD:
            self._initial.clear()
            self._queue.add_line(Reseeded())

    def before_save(self, content: object) -> None:
        """Record a checkpoint's tensors. It can have what no module does, such as averaged weights in a dict."""
        site = self._context.sites.here()
        tensors = [tensor for tensor in tensors_in(content) if tensor.is_floating_point()]
        if self.unit is not None and site is not None:
            where = f"that {site.file}:{site.line} saves after step {self._record.steps}"
            names = tuple(f"tensor {n + 1} {where}" for n in range(len(tensors)))
            self._queue.add_named(Tensors.SAVED, (names, tensors), after=self._record.steps)

    def before_scaling(self, loss: object) -> None:
        """Keep the unscaled loss, to record it in place of the scaled one."""
        self._unscaled = loss.detach() if isinstance(loss, torch.Tensor) else None

    def before_backward(self, roots: object, inputs: object, is_loss: bool) -> None:
        """Record the loss and, until there is an optimizer step, find the weights in the autograd graph.

        `is_loss` is false for `autograd.grad`, which beside an optimizer is only a part of the loss.
        """
        if self.unit == OPTIMIZER and not is_loss:
            return
        self._close_manual_update()
        losses = tensors_in(roots)
        if self.unit != OPTIMIZER:
            self._wait_for_gpu()
            self._context.turns.reach("first backward")
            graph = graph_of(losses)
            if self._workload.wants_graph:
                self._workload.inspect_graph(graph)
            reached = [node.variable for node in graph if isinstance(getattr(node, "variable", None), torch.Tensor)]
            self._leaves = [t for t in tensors_in(inputs) if t.is_leaf] or reached
            self.weights.notice_leaves(self._leaves)
            if self.unit != BACKWARD:
                self._record_initial([leaf for leaf in self._leaves if isinstance(leaf, torch.nn.Parameter)])
                self._record_initial(self._leaves, only=BACKWARD)
        for loss in losses if self._unscaled is None else [self._unscaled]:
            self._queue.add_loss(loss, **({} if is_loss else {"only": BACKWARD}))
        self._unscaled = None

    def after_backward(self, returned: object) -> None:
        """Record the gradients and close the step, unless steps are optimizer steps."""
        if self.unit == OPTIMIZER:
            return
        elapsed = self._timer.stop()
        leaves, self._leaves = self._leaves, []
        if returned is None:
            self._queue.add_named(Tensors.GRADIENTS, _gradients(self.weights.names_of(leaves), leaves), only=BACKWARD)
        else:
            self._queue.add_unnamed(Tensors.GRADIENTS, tensors_in(returned), only=BACKWARD)
        self._close_step(BACKWARD, elapsed)
        self._weights_due = True

    def before_update(self, optimizer: Any) -> None:
        """Before the first optimizer step, record the initial value of any parameter not seen yet."""
        self._weights_due = False
        if self.unit != OPTIMIZER:
            self._record_initial(self.weights.notice_optimizer(optimizer)[1])

    def after_update(self, optimizer: Any) -> None:
        """Record the gradients and the new weights, and close the step."""
        # Gradients are read here, not before the update, because a closure computes them inside it.
        elapsed = self._timer.stop()
        self._weights_due = False
        self._record_deleted()
        self._queue.add_named(Tensors.GRADIENTS, _gradients(*self.weights.notice_optimizer(optimizer)))
        self._queue.add_named(Tensors.WEIGHTS, self.weights.current())
        self._close_step(OPTIMIZER, elapsed)
        self._stop_if_due()

    def finish(self) -> None:
        """Record the final weights and the workload, and end the record. It waits for the GPU."""
        if self.unit is None or self._ended:
            return
        self._limit = None
        self._close_manual_update()
        self._record_deleted()
        self._queue.add_named(Tensors.FINAL, self.weights.current())
        self._queue.add_line(Versions(self._versions()))
        facts = self._workload.facts(self.fingerprinter.gpu, bool(process_info.flags_in_force()["matmul.tf32"]))
        self._queue.add_line(WorkloadSummary(facts))
        self._queue.add_line(ProcessEnd(self._stopped))
        self._ended = True
        self._queue.flush(wait=True)
        self._record.status(ProcessState.STOPPED if self._stopped else ProcessState.ENDED)

    def _versions(self) -> dict[str, str]:
        gpu = self.fingerprinter.gpu
        method = {} if gpu is None else {"fingerprint": self.fingerprinter.hasher.method}
        return process_info.loaded_versions(gpu) | method

    def _starting(self) -> bool:
        """Whether the first step of the strongest unit may still be ahead."""
        return self.unit is None or (self.unit == FORWARD and torch.is_grad_enabled())

    def _record_initial(self, tensors: list[torch.Tensor], **tags: str) -> None:
        """Record as initial weights those tensors that are new. With an `only` tag, they still count as new later."""
        new = {id(t): t for t in tensors if id(t) not in self._initial and not torch.nn.parameter.is_lazy(t)}
        if new:
            self._initial.update({} if tags else new)
            found = [(name, t) for name, t in zip(*self.weights.current(), strict=True) if id(t) in new]
            self._queue.add_named(Tensors.INITIAL, (tuple(n for n, _ in found), [t for _, t in found]), **tags)

    def _close_manual_update(self) -> None:
        """Record the weights after an update without an optimizer, which is known to be over only at the next step."""
        if self._weights_due:
            self._weights_due = False
            self._queue.add_named(Tensors.WEIGHTS, self.weights.current(), only=BACKWARD, late=True)
            self._stop_if_due()

    def _close_step(self, unit: StepUnit, elapsed: Elapsed) -> None:
        """Record the end of a step, flush if that is due, and start timing the next."""
        if unit != self.unit:
            self.unit, self._record.steps = unit, 0
            self._limit = step_limit.limit_for(self._context, unit, self.has_optimizer)
            role = process_info.role(self._context.settings.project)
            if role.pooled:
                step_limit.finish_when_terminated(self.at_exit, lambda: self.busy)
            self._queue.add_line(role)
            self._queue.add_line(Versions(self._versions()))
        self._queue.add_step_end(unit, elapsed, self._timer.was_interrupted)
        for callback in self._context.after_step:
            callback()
        self._record.steps += 1
        now = time.monotonic()
        if self._record.steps % FLUSH_STEPS == 1 or now > self._flushed + FLUSH_SECONDS:
            self._flushed = now
            self._flush()
        self._timer.start(timed=self._context.turns.tick(self._record.steps))

    def _flush(self) -> None:
        """Write what has arrived from the GPU, the flags if they have changed, and the status."""
        if (flags := process_info.flags_in_force()) != self._flags:
            self._flags = flags
            self._queue.add_line(Flags(flags))
        self._queue.flush()
        self._record.status(ProcessState.RUNNING)

    def _stop_if_due(self) -> None:
        """At the step limit, end the record. `observe` then stops the script."""
        if self._limit is not None and self._record.steps >= self._limit:
            self._stopped = True
            self.finish()

    def _on_deleted(self) -> None:
        if self.unit is not None and self.captured is None and threading.get_ident() == self.thread:
            self.observe(self._record_deleted)

    def _record_deleted(self) -> None:
        """Record the final weights of deleted models. One that lives in a function is gone before the process ends."""
        self._queue.add_named(Tensors.FINAL, self.weights.take_deleted())


_gradient = operator.attrgetter("grad")


def _gradients(names: tuple[str, ...], parameters: list[torch.Tensor]) -> Named:
    """Return the names and gradients of those parameters that have one."""
    gradients = list(map(_gradient, parameters))
    if NoneType not in set(map(type, gradients)):
        return names, gradients
    present = [gradient is not None for gradient in gradients]
    return tuple(itertools.compress(names, present)), list(itertools.compress(gradients, present))


def _rows(tensors: list[torch.Tensor]) -> int:
    """Guess the number of samples in a batch."""
    return len(tensors[0]) if tensors and not tensors[0].is_nested and tensors[0].dim() else 0
