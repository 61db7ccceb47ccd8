"""Turn what the script does (calls, backward passes, updates) into fingerprints and steps."""

import itertools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable
from types import NoneType
from typing import TYPE_CHECKING, Any

import torch

from ..context import Context
from ..fingerprint.fingerprinter import Fingerprinter
from ..fingerprint.tensors import outputs_in, tensors_in
from ..no_tracing import compiling, tracing, without_tracing
from ..protocol.events import UnseenBackward
from ..protocol.record import Flags, ProcessEnd, ProcessState, Reseeded, Tensors, Versions, WorkloadSummary
from ..protocol.settings import StepUnit
from ..protocol.timing import STEPS_BESIDE_OTHERS
from ..record_writer import RecordWriter
from . import process_info, sigterm, step_limit
from .model_inputs import ModelInputs, sample
from .model_outputs import Call, ModelOutputs
from .record_queue import RecordQueue
from .timer import Elapsed, StepTimer
from .weights import Named, Weights, has_weights, state_of
from .workload import Workload, graph_of

if TYPE_CHECKING:
    from .threads import Observers

FORWARD, BACKWARD, OPTIMIZER = StepUnit  # as globals, because every step reads them
FLUSH_STEPS, FLUSH_SECONDS = 16, 1.0

Observation = tuple[Callable[..., None], tuple[Any, ...]]


class Observer:
    """Follows the training of one thread. `hooks` tells it what the script does, through `observe`.

    `unit` is what counts as a step. It is None until the first step, and then only rises, from FORWARD over
    BACKWARD to OPTIMIZER. Each rise starts the count of steps again. What matters in one unit alone is recorded
    with `only=`, for the host to drop if the record ends in another.

    `observe` does one of these, by the first state that applies:

    - stopped (`_stopped`): the step limit was reached and an exception raised. If training goes on, insist.
    - `ended`, broken (`record.broken`) or `busy`: do nothing.
    - torch is tracing: do nothing, since the tensors hold no values.
    - capturing a CUDA graph (`captured` is a list): keep the call for the graph's replays.
    - otherwise: make the call, and be `busy` meanwhile.

    The observer itself writes `unit`, `busy` and `ended`. For speed, `hooks` writes the other public state directly:

    - `depth`: how many model calls, loader calls and backward passes are open. Only at 0 is a call outermost.
    - `in_backward`, `in_update`: a backward pass or an optimizer step is running, so one inside it does not count.
    - `in_weightless`: the same for a module without weights.
    - `backward_count`: how many backward passes have begun.
    - `captured`: set when a capture begins and ends. `at_exit` clears it too.

    `hooks` also tells `weights` of new modules. `trace` only reads the state, and borrows `fingerprinter`.
    """

    def __init__(self, context: Context, record: RecordWriter, group: "Observers", thread: threading.Thread) -> None:
        self._context = context
        self._record = record
        self._group = group
        self.fingerprinter = Fingerprinter(os.path.join(context.settings.cache or context.settings.scratch, "kernels"))
        self.weights = Weights(on_deleted=self._on_deleted)
        self._inherited: list[object] = []
        self._begin(thread)

    def after_fork(self) -> None:
        """Start again in a forked child. Freeing the parent's CUDA events there would abort it."""
        self._inherited.append({key: value for key, value in vars(self).items() if key != "_inherited"})
        self._begin(threading.current_thread())

    def restart(self) -> None:
        """End the record, and start again for another test. The last one's models no longer count."""
        with self._lock:
            self.at_exit()
            if self._record is not self._context.record:
                self._record.restart()
            self.weights = Weights(on_deleted=self._on_deleted)
            self._begin(self.thread)

    def _begin(self, thread: threading.Thread) -> None:
        self.thread = thread
        self.depth = self.backward_count = 0
        self.in_backward = self.in_update = self.in_weightless = False
        self.captured: list[Observation] | None = None
        self._lock = threading.RLock()  # another thread may end the record
        self._queue = RecordQueue(self._record, self._context.settings.log, self.fingerprinter)
        self._timer = StepTimer(self.fingerprinter)
        self.busy = self.ended = self._stopped = False
        self.unit: StepUnit | None = None
        self._steps = 0
        self._limit: int | None = None
        self._flags: object = None
        self._initial: set[str] = set()  # the names of the weights whose initial value is recorded
        self._models: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._unscaled: torch.Tensor | None = None
        self._leaves: list[torch.Tensor] = []
        self._weights_due = False
        self._last_model: Callable[[], object] = lambda: None
        self._model_name = ""
        self._new_model = False
        self._flushed = 0.0
        self.model_inputs = ModelInputs()
        self.model_outputs = ModelOutputs(self._queue)
        self._workload = Workload()

    def observe(self, method: Callable[..., None], *args: Any) -> None:
        """Call one of this observer's methods, if its state allows. An exception in it never reaches the script."""
        if self._stopped and method in (self.before_backward, self.after_update, self._step_call):
            step_limit.insist(self._context)
        with self._lock:
            if self.busy or self.ended or self._record.broken:
                return
            if tracing():
                if method == self.before_backward and not compiling():
                    self._context.record.event(UnseenBackward())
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
            self._group.wait_for_others(self)
            step_limit.unwind(self._context)

    def at_exit(self) -> None:
        """End the record as the process exits, even in the middle of a capture."""
        self.captured = None
        self.observe(self.finish)

    def is_model(self, module: torch.nn.Module) -> bool:
        """Whether a module has weights. Losses, metrics and transforms have none, and what they get is no batch."""
        if self._last_model() is module:
            return True
        if not has_weights(module):
            return False
        self._last_model, self._new_model = weakref.ref(module), True
        return True

    @property
    def _leads(self) -> bool:
        return self._group.lead is self

    @property
    def _step_call(self) -> Callable[..., None] | None:
        """The method that begins a step while steps are model calls, and None in other units."""
        return self.before_forward if self.unit == FORWARD else None

    def interrupt_timing(self) -> None:
        """Mark the step as interrupted by saving, which is no part of a step's time."""
        self._timer.interrupted = not self.busy or self._timer.interrupted

    def after_load(self, batch: object, seconds: float) -> None:
        """Record a sample of a DataLoader's batch, and how long the script waited for it."""
        self._close_manual_update()
        tensors = tensors_in(batch)
        rows = _rows(tensors)
        self._queue.add_unnamed(Tensors.LOADER, list(map(sample, tensors)), rows=rows, wait=round(seconds * 1e3, 3))

    def before_forward(self, module: torch.nn.Module, inputs: object, call: Call) -> None:
        """Record a model's input, and its initial weights if it is new."""
        self._close_manual_update()
        if self._new_model or self._last_model() is not module:  # the second in a CUDA graph's replay
            self._new_model = False
            self.model_inputs.restart_tracking()
            self.weights.notice(module, changed=False)
            self._model_name = self.weights.name_of_module(module)
        for callback in self._context.before_training_call if call.with_gradients and self._leads else ():
            callback(module, inputs)
        if self._starting():
            self._group.timing_run.before_first_step()
            if call.with_gradients:
                self._models[id(module)] = module
            self._record_initial([*state_of(module, "_parameters"), *state_of(module, "_buffers")])
        elif call.with_gradients and id(module) not in self._models:  # the next fold, or the next stage
            self._models[id(module)] = module
            self._record_initial([tensor for tensor in state_of(module, "_parameters") if tensor.requires_grad])
        data = self.model_inputs.data_in(inputs)
        kind = Tensors.BATCH if call.with_gradients else Tensors.INPUT
        self._queue.add_unnamed(kind, data, rows=_rows(data), model=self._model_name, discarded=call.site.discards)
        if not call.with_gradients and self.unit not in (None, FORWARD):
            # A teacher's call is part of the step. So is that of a GAN's generator, which stays in training mode.
            self._timer.interrupted |= id(module) in self._models and not module.training
        elif self._workload.inspections_left:
            self._workload.inspect_call(module, data)
        if call.with_gradients and self._timer.interrupted:
            self._timer.resume()

    def after_forward(self, module: torch.nn.Module, output: object, call: Call) -> None:
        """Record a model's output unless it only leads to the loss, and close the step if steps are model calls."""
        if self._starting():
            self._record_initial(list(state_of(module, "_parameters")))  # a lazy module has only now made them
        self.model_inputs.remember_outputs(self._record_output(self._model_name, output, call, is_step=True))
        self._stop_inference_if_due()

    def after_compiled(self, name: str, output: object, call: Call) -> None:
        """Record what a compiled function returned. The calls of models inside it are hidden from us."""
        self._record_output(name, output, call, is_step=True)
        self._stop_inference_if_due()

    def after_weightless(self, module: torch.nn.Module, output: object, call: Call) -> None:
        """Record the output of a module without weights.

        It is a step only in a script that has no other model, and that script may still be preparing its data. So such
        steps do not count towards the limit, and a worker that has nothing else to record is not followed at all.
        """
        is_main = self is self._group.main
        if self.unit is None and (not is_main or process_info.is_child()):
            return
        is_step = is_main and not self.weights.any_parameters
        steps = self._steps
        self._record_output(type(module).__name__, output, call, is_step)
        if self._limit is not None:
            self._limit += self._steps - steps

    def _record_output(self, model: str, output: object, call: Call, is_step: bool) -> list[torch.Tensor]:
        """Record an output and, if `is_step` and steps are model calls, close the step. Returns its tensors."""
        has_trained = self.unit in (BACKWARD, OPTIMIZER)
        elapsed = self._timer.stop() if is_step and not has_trained else None
        outputs = outputs_in(output)
        self.model_outputs.record(model, outputs, call, has_trained)
        if elapsed is not None:
            self._close_step(FORWARD, elapsed)
        return outputs

    def after_seeding(self) -> None:
        """Mark the model calls so far as a dry run, if torch is seeded before any training.

        What a script does before it seeds and trains, such as trying the shapes, is not its result.
        """
        if self.unit == FORWARD:
            self._initial.clear()
            self._queue.add_line(Reseeded())

    def record_all_initial(self) -> None:
        """Record every weight that this thread has made, before another thread trains some of them."""
        self._record_initial(self.weights.current()[1])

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
            self._group.timing_run.before_first_step()
            graph = graph_of(losses)
            if self._workload.wants_graph:
                self._workload.inspect_graph(graph)
            reached = [node.variable for node in graph if isinstance(getattr(node, "variable", None), torch.Tensor)]
            self._leaves = [t for t in tensors_in(inputs) if t.is_leaf] or reached
            self.weights.notice_leaves(self._leaves)
            if self.unit != BACKWARD:
                self._forget_initial_if_resumed()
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
            self._forget_initial_if_resumed()
            self._record_initial(self.weights.notice_optimizer(optimizer)[1])

    def after_update(self, optimizer: Any) -> None:
        """Record the gradients and the new weights, and close the step."""
        # Gradients are read here, not before the update, because a closure computes them inside it.
        elapsed = self._timer.stop()
        self._weights_due = False
        self._record_deleted()
        if self._queue.hashes:
            self._queue.add_named(Tensors.GRADIENTS, _gradients(*self.weights.notice_optimizer(optimizer)))
            self._queue.add_named(Tensors.WEIGHTS, self.weights.current())
        self._close_step(OPTIMIZER, elapsed)
        self._stop_if_due()

    def finish(self) -> None:
        """Record the final weights and the workload, and end the record. It waits for the GPU."""
        if self.ended or (self.unit is None and not self._shares_weights):
            return
        self._limit = None
        self._close_manual_update()
        self._record_deleted()
        self._queue.add_named(Tensors.FINAL, self.weights.current())
        self._describe_process()
        self._queue.add_line(ProcessEnd(self._stopped))
        self.ended = True
        self._queue.flush(wait=True)
        ends_the_run = self._stopped and not self._record.test
        self._record.status(ProcessState.STOPPED if ends_the_run else ProcessState.ENDED)

    @property
    def _shares_weights(self) -> bool:
        """Whether other threads train what this one has made. Its weights then count even if it takes no step."""
        return self is self._group.main and self._group.others_train

    def _versions(self) -> dict[str, str]:
        gpu = self.fingerprinter.gpu
        method = {} if gpu is None else {"fingerprint": self.fingerprinter.hasher.method}
        return process_info.loaded_versions(gpu) | method

    def _starting(self) -> bool:
        """Whether the first step of the strongest unit may still be ahead."""
        return self.unit is None or (self.unit == FORWARD and torch.is_grad_enabled())

    def _forget_initial_if_resumed(self) -> None:
        """A resumed run is lined up by the weights that it trains from, and may call its model before it loads."""
        if self._context.settings.resume:
            self._initial.clear()

    def _record_initial(self, tensors: list[torch.Tensor], **tags: str) -> None:
        """Record as initial weights those tensors that are new. With an `only` tag, they still count as new later."""
        tensors = [tensor for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)]
        named = zip(self.weights.find_names(tensors), tensors, strict=True)
        new = {name: tensor for name, tensor in named if name is not None and name not in self._initial}
        self._initial.update(() if tags else new)
        self._queue.add_named(Tensors.INITIAL, (tuple(new), list(new.values())), **tags)

    def _close_manual_update(self) -> None:
        """Record the weights after an update without an optimizer, which is known to be over only at the next step."""
        if self._weights_due:
            self._weights_due = False
            self._queue.add_named(Tensors.WEIGHTS, self.weights.current(), only=BACKWARD, late=True)
            self._stop_if_due()

    def _close_step(self, unit: StepUnit, elapsed: Elapsed) -> None:
        """Record the end of a step, flush if that is due, and start timing the next."""
        if unit != self.unit:
            self._begin_unit(unit)
        self._queue.add_step_end(unit, elapsed, self._timer.was_interrupted)
        self._steps += 1
        if leads := self._leads:
            shared = self._context.record
            shared.steps, shared.thread = self._steps - 1, self.thread.ident or 0
            for callback in self._context.after_step:
                callback()
            shared.steps = self._steps
        if self is not self._group.main:
            self._record.steps = self._steps
        now = time.monotonic()
        if self._steps % FLUSH_STEPS == 1 or now > self._flushed + FLUSH_SECONDS:
            self._flushed = now
            self._flush()
        if leads and self._context.settings.timed:
            self._follow_timing_plan(unit)
        self._timer.start()

    def _follow_timing_plan(self, unit: StepUnit) -> None:
        """Switch to the next step's setting. The plan may come now, and bring another step limit."""
        timing_run = self._group.timing_run
        limit = timing_run.step_limit
        timing_run.before_step(self._steps, unit)
        self._queue.hashes = self._steps < STEPS_BESIDE_OTHERS  # by then, hashing has shown which GPU is in use
        if timing_run.step_limit != limit:
            self._set_limit(unit)

    def _set_limit(self, unit: StepUnit) -> None:
        steps = self._group.timing_run.step_limit
        self._limit = step_limit.limit_for(self._context, steps, unit, self._group.has_optimizer)

    def _begin_unit(self, unit: StepUnit) -> None:
        """Start counting steps in a stronger unit, and say whose record this is."""
        self.unit, self._steps = unit, 0
        self._set_limit(unit)
        role = process_info.role(self._context.settings.project, None if self is self._group.main else self.thread)
        if role.pooled:
            sigterm.finish_when_terminated(self._group.at_exit, lambda: self.busy)
        self._queue.add_line(role)
        self._describe_process()

    def _describe_process(self) -> None:
        """Done at the start too, for a process that is killed."""
        self._queue.add_line(Versions(self._versions()))
        facts = self._workload.facts(self.fingerprinter.gpu, bool(process_info.flags_in_force()["matmul.tf32"]))
        self._queue.add_line(WorkloadSummary(facts))

    def _flush(self) -> None:
        """Write what has arrived from the GPU, the flags if they have changed, and the status."""
        if (flags := process_info.flags_in_force()) != self._flags:
            self._flags = flags
            self._queue.add_line(Flags(flags))
        self._queue.flush()
        self._record.status(ProcessState.RUNNING)

    def _stop_inference_if_due(self) -> None:
        if self.unit == FORWARD:
            self._stop_if_due()

    def _stop_if_due(self) -> None:
        """At the step limit, end the record. `observe` then stops the script."""
        if self._limit is not None and self._steps >= self._limit:
            self._stopped = True
            self.finish()

    def _on_deleted(self) -> None:
        """Let go of deleted weights at once where that is safe, and else at the next step."""
        if self.ended or (self.unit is None and not self._shares_weights):
            self.weights.take_deleted()
        elif self.captured is None and threading.get_ident() == self.thread.ident:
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
