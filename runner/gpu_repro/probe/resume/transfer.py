"""Keep an unbroken run's state, or compare a resumed run's with that and put it back.

Both runs come by the same moments after the checkpoint, such as the next training call and each update. At each, the
one keeps what the other then compares, under the same key.
"""

import os
import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import tensors_in
from ..no_tracing import without_tracing
from ..patching import Function, around
from ..protocol.events import SameSamples, StateDiffers
from ..protocol.resume import State
from ..steps import process_info
from ..steps.epochs import Epoch, Indices, Loaders, samplers_of
from ..steps.threads import Observers
from ..steps.weights import layers_of
from ..user_code import frames_outside_probe
from . import values
from .generators import generators_in, global_generators
from .values import Slot

AT_SAVE, AT_EPOCH, AT_ORDER, AT_CALL = "save", "epoch", "order", "call"
MOST_NAMED = 6  # generators, in a finding


def install(context: Context, observers: Observers, loaders: Loaders, after_opening: list[Callable[[], None]]) -> None:
    transfer = _Transfer(context, observers)
    safely = context.record.safely

    def load_state_dict(original: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        safely(without_tracing)(transfer.after_loading)
        return result

    def scale(original: Function, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            safely(without_tracing)(transfer.before_scaling, scaler)
        return original(scaler, *args, **kwargs)

    def wrap(original: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        transfer.replicas.add(wrapper)

    around(torch.nn.parallel.DistributedDataParallel, "__init__", wrap)
    around(torch.nn.Module, "load_state_dict", load_state_dict)
    around(torch.optim.Optimizer, "load_state_dict", load_state_dict)
    around(torch.amp.GradScaler, "scale", scale)
    after_opening.append(transfer.after_loading)
    context.on_saving.append(safely(transfer.before_saving))
    context.before_training_call.append(transfer.before_training_call)
    context.before_update.append(transfer.before_update)
    context.after_step.append(transfer.after_step)
    context.before_exit.append(transfer.write)
    loaders.on_begin.append(transfer.before_epoch)
    loaders.before_order.append(transfer.before_order)
    loaders.on_batch.append(transfer.after_batch)


class _Transfer:
    def __init__(self, context: Context, observers: Observers) -> None:
        assert context.settings.resume is not None
        self._context, self._observers, self._resume = context, observers, context.settings.resume
        self._keeps = self._resume.keeps_state
        self._steps = -self._resume.step if self._keeps else 0  # since the checkpoint
        self._process = os.getpid()
        self._kept: dict[object, Any] | None = {} if self._keeps else None
        self._reported: set[State] = set()
        self._has_called = self._has_scaled = False
        self.replicas: weakref.WeakSet[Any] = weakref.WeakSet()  # under DistributedDataParallel
        self._updates = 0
        self._generators_at_call: dict[str, Slot] = {}
        self._modes: dict[str, bool] = {}  # whether each layer was training, in the first step's latest call of it
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._kinds: weakref.WeakKeyDictionary[Epoch, tuple[object, bool]] = weakref.WeakKeyDictionary()
        self._places: weakref.WeakKeyDictionary[Epoch, str] = weakref.WeakKeyDictionary()
        self._visits: Counter[object] = Counter()
        self._batch: tuple[Epoch, Indices] | None = None  # the latest in this step
        self._batches: dict[Epoch, list[Indices]] = {}  # those since the checkpoint

    @property
    def _path(self) -> str:
        rank = process_info.role(self._context.settings.project, None).rank or 0
        return os.path.join(self._context.settings.scratch, f"{self._resume.copy}-state-{rank}")

    @property
    def kept(self) -> dict[object, Any]:
        """Read on first use, when the process knows its rank. Our own run has written the file."""
        if self._kept is None:
            with open(self._path, "rb") as file:
                self._kept = pickle.load(file)
        return self._kept

    def write(self) -> None:
        if self._keeps and self._steps > 0 and os.getpid() == self._process:
            at_save, at_call = (self.kept.get((State.GENERATOR, moment), {}) for moment in (AT_SAVE, AT_CALL))
            for name, slot in self._generators_at_call.items():  # one that nothing draws from is often unseeded
                states = slot.read(), at_save.get(name, at_call.get(name))
                if name in at_call and all(values.are_equal(state, at_call[name]) for state in states):
                    del at_call[name]
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "wb") as file:
                without_tracing(pickle.dump, self._kept, file)

    def _visit(self, state: State, moment: object, slots: Mapping[str, Slot], reports: bool = True) -> None:
        """Keep these values, or compare them with the kept ones and put those back."""
        if self._keeps:
            self.kept[state, moment] = {name: slot.read() for name, slot in slots.items()}
            return
        kept = self.kept.get((state, moment), {})
        now = {name: slot.read() for name, slot in slots.items() if name in kept}
        differing = [name for name in now if not values.are_equal(now[name], kept[name])]
        if differing and reports:
            self._report(state, _describe(state, differing, now[differing[0]], kept[differing[0]]))
        for name in differing if state in self._resume.put_back else ():
            slots[name].write(kept[name])

    def _report(self, state: State, how: str) -> None:
        if state not in self._reported:
            self._reported.add(state)
            self._context.record.event(StateDiffers(state, f"At step {self._resume.step + self._steps + 1}, {how}."))

    def _generators(self) -> dict[str, Slot]:
        """The global generators, and those that the variables of the script's running functions hold."""
        frames = [frame for frame in frames_outside_probe() if self._context.sites[frame.f_code.co_filename]]
        scopes = (scope for frame in frames for scope in (frame.f_globals, frame.f_locals))
        variables = [(name, one) for scope in scopes for name, one in list(scope.items()) if not name.startswith("__")]
        return global_generators() | generators_in(variables)

    @property
    def _is_before_the_call(self) -> bool:
        return self._steps == 0 and not self._has_called

    def before_saving(self, target: object) -> None:
        if self._keeps and self._steps == 0 and self._observers.local.observer is self._observers.lead:
            self._has_called = False  # that was an evaluation with gradients on
            self._visit(State.GENERATOR, AT_SAVE, self._generators())

    def after_loading(self) -> None:
        """What a script draws between loading and its loop, such as an order, follows from the state at the save."""
        if not self._keeps and self._steps == 0 and not self._updates and self._knows_rank():
            self._has_called = False  # that was a trial
            if self._resume.after_loading:
                self._visit(State.GENERATOR, AT_SAVE, self._generators(), reports=False)

    def _knows_rank(self) -> bool:
        return os.getpid() == self._process and (self._kept is not None or os.path.exists(self._path))

    def before_epoch(self, epoch: Epoch) -> bool:
        self._kinds[epoch] = _kind_of(epoch)  # its loader may be gone before it ends
        self._places[epoch] = " in ".join(map(str, filter(None, self._context.sites.place().values())))
        if self._visit_loader(epoch, AT_EPOCH) and self._is_before_the_call and State.DATA in self._resume.put_back:
            kind, rest = self.kept.get(State.DATA, (None, []))
            if kind == self._kinds[epoch] and rest and None not in rest:
                epoch.substitute = iter([list(one) if kind[1] else one[0] for one in rest])
        return True

    def before_order(self, epoch: Epoch) -> None:
        """New workers have drawn their seed by now, which persistent ones do only in the first epoch."""
        self._visit_loader(epoch, AT_ORDER)

    def _visit_loader(self, epoch: Epoch, moment: str) -> bool:
        """Later epochs count too: a loader that is used for the first time draws more than it did in the other run."""
        if is_due := self._steps >= 0 and (self._keeps or self._knows_rank()):
            slots = self._generators() | generators_in([("the loader", epoch.loader())])
            key = moment, self._steps, self._steps == 0 and self._has_called, self._kinds[epoch]
            # An evaluation's loader may look like the training's. Beside the checkpoint, only one run may use it.
            self._visits[key] += self._steps > 0
            self._visit(State.GENERATOR, (key, self._visits[key]), slots, reports=False)
        return is_due

    def after_batch(self, epoch: Epoch, indices: Indices) -> None:
        if indices != () and self._steps >= 0:
            self._batch = epoch, indices
            if self._keeps and (self._steps == 0 or epoch in self._batches):
                self._batches.setdefault(epoch, []).append(indices)

    def before_training_call(self, module: Any, inputs: object) -> None:
        if self._steps == 0:
            model = self._observers.lead.weights.name_of_module(module)
            self._modes |= {f"{model}.{path}".rstrip("."): layer.training for path, layer in layers_of(module)}
        if not self._is_before_the_call:
            return
        self._has_called = True
        # DDP is about to overwrite the other ranks' buffers with the first's, so no checkpoint needs them.
        copies = [one for one in self.replicas if one.process_group.rank() and one.will_sync_module_buffers()]
        overwritten = {id(buffer) for one in copies for buffer in one.modules_buffers}
        weights = zip(*self._observers.lead.weights.current(), strict=True)
        slots = {name: values.of_tensor(tensor) for name, tensor in weights if id(tensor) not in overwritten}
        self._visit(State.WEIGHTS, AT_CALL, slots)
        self._generators_at_call = self._generators()
        self._visit(State.GENERATOR, AT_CALL, self._generators_at_call)
        # The batch may have been drawn before the save. One that is a view would change the data set with it.
        batch = [tensor for tensor in tensors_in(inputs) if not (tensor.requires_grad or torch_compat.is_view(tensor))]
        self._visit(State.GENERATOR, "batch", {str(n): values.of_tensor(one) for n, one in enumerate(batch)}, False)

    def before_scaling(self, scaler: Any) -> None:
        if self._steps == 0 and not self._has_scaled and scaler.is_enabled():
            self._has_scaled = True
            self._visit(State.SCALER, AT_CALL, {"the GradScaler": Slot(scaler.state_dict, scaler.load_state_dict)})

    def before_update(self, optimizer: Any) -> None:
        if self._steps < 0 or not hasattr(optimizer, "defaults"):
            return
        if optimizer not in self._optimizers:
            names, parameters = self._observers.lead.weights.notice_optimizer(optimizer)
            slots = {
                name: values.of_optimizer_state(optimizer, one) for name, one in zip(names, parameters, strict=True)
            }
            self._visit(State.OPTIMIZER, self._updates, slots)
            self._optimizers.add(optimizer)
            if any(one.process_group.size() > 2 for one in self.replicas):  # a sum of two has no order
                self._visit_gradients([one.grad for one in parameters if one.grad is not None])
        settings = {
            key if len(optimizer.param_groups) == 1 else f"{key} of group {number}": values.of_setting(group, key)
            for number, group in enumerate(optimizer.param_groups)
            for key in optimizer.defaults
            if type(group.get(key)) in (float, tuple) or key == "lr"
        }
        self._visit(State.SCHEDULER, self._updates, settings)
        self._updates += 1

    def _visit_gradients(self, gradients: list[torch.Tensor]) -> None:
        """Put back the first update's gradients if they differ only by rounding.

        DistributedDataParallel regroups them after its first backward pass. Until then, it sums in another order.
        """
        slots = {str(number): values.of_tensor(gradient) for number, gradient in enumerate(gradients)}
        kept = self.kept.get((State.BUCKETS, self._updates), {})
        if self._keeps or all(values.differ_by_rounding(kept.get(key, []), one.read()) for key, one in slots.items()):
            self._visit(State.BUCKETS, self._updates, slots)

    def after_step(self) -> None:
        if self._observers.lead.unit != self._resume.unit:
            return
        (epoch, indices), self._batch = self._batch or (None, None), None
        if self._steps == 0:  # not put back, as we know only now which of the calls trained
            self._visit(State.MODE, AT_CALL, {name: values.of_constant(on) for name, on in self._modes.items()})
        if self._keeps and self._steps == 0 and epoch:
            self.kept[State.DATA] = self._kinds[epoch], self._batches[epoch]
            self._batches = {epoch: self._batches[epoch]}
        if self._keeps and self._steps >= 0:
            self.kept[State.DATA, self._steps] = indices
        elif self._steps >= 0 and epoch and indices and (kept := self.kept.get((State.DATA, self._steps))):
            if kept != indices:
                loader = f"the DataLoader that is read at {self._places[epoch]}"
                self._report(State.DATA, f"{loader} gives item {indices[0]} of its data set first, and not {kept[0]}")
            elif self._steps == 1:
                self._context.record.event(SameSamples())
        self._steps += 1
        if self._keeps and self._steps == 0:  # in case the save is made in the background
            self._visit(State.GENERATOR, AT_SAVE, self._generators())


def _kind_of(epoch: Epoch) -> tuple[object, bool]:
    """Tell the training loader from others, by its samplers. The second value says whether it makes batches."""
    settings = getattr(epoch.loader(), "__dict__", {})
    samplers = tuple(type(sampler).__name__ for sampler in samplers_of(epoch.loader()))
    return (samplers, settings.get("batch_size")), settings.get("batch_sampler") is not None


def _describe(state: State, names: list[str], now: Any, kept: Any) -> str:
    """Say how the first of these values differs."""
    more = f" and {len(names) - 1} more" if names[1:] else ""
    if state == State.BUCKETS:
        return "its gradients differ by rounding: DDP sums them in another order in the first step of a process"
    if state == State.SCHEDULER:
        ours, theirs = (f"{value:.6g}" if isinstance(value, float) else value for value in (now, kept))
        return f"{names[0]} is {ours}, and not {theirs}" if ours != theirs else f"{names[0]} is {now}, and not {kept}"
    if state == State.MODE:
        return f"{names[0]} is in {'training' if now else 'evaluation'} mode, and was not in the unbroken run"
    if state == State.SCALER:
        key = next(key for key in kept if now.get(key) != kept[key])
        return f"its {key.strip('_').replace('_', ' ')} is {now.get(key)}, and not {kept[key]}"
    if state == State.OPTIMIZER:
        keys = [key for key in kept | now if key not in now or not values.are_equal(now[key], kept.get(key))]
        return f"it has {f'other values of {keys[-1]}' if now else 'none'} for {names[0]}{more}"
    if state == State.GENERATOR and len(names) <= MOST_NAMED:
        return f"it differs in {' and '.join(names)}"
    return f"it differs in {names[0]}{more}"
