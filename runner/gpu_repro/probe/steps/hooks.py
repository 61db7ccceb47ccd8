"""Patch torch so that the observer is told of model calls, batches, backward passes, updates and checkpoints.

Torch's global module hooks would put every nested call on its slow path and into compiled graphs, so `Module.__call__`
is wrapped instead: a nested call costs two tests.
"""

import functools
import sys
import time
import weakref
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as modules
from torch.utils.data import get_worker_info

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import tensors_in
from ..patching import Function, around, replace
from ..protocol.events import GraphCaptured
from . import split_updates
from .observer import OPTIMIZER, Observation, Observer
from .threads import Observers


def install(context: Context) -> Observers:
    """Make the process's observers, and connect them to torch."""
    observers = Observers(context)
    _watch_registration(observers)
    _watch_calls(observers)
    _watch_compiled_functions(observers)
    _watch_loaders(observers)
    _watch_backward(observers)
    _watch_optimizers(context, observers, split_updates.watch(context, observers))
    _watch_graphs(context, observers)
    _watch_saving(context, observers)
    _keep_scriptable()
    context.after_seeding.append(lambda: observers.lead.observe(observers.lead.after_seeding))
    context.before_exit.append(observers.at_exit)
    context.before_new_record.append(observers.restart)
    return observers


def _watch_registration(observers: Observers) -> None:
    """Report each module as it is built or copied, to learn of those that are never called, such as EMA copies."""

    def on_register(table: str) -> Function:
        def hook(module: torch.nn.Module, name: str, value: object) -> None:
            if value is not None and not is_dynamo_compiling() and not torch.compiler.is_compiling():
                weights, known = observers.here().weights, getattr(module, table)
                weights.notice(module, changed=table == "_modules" or name not in known or known[name] is None)
                weights.any_parameters |= table == "_parameters"

        return hook

    def set_state(original: Function, module: torch.nn.Module, state: object) -> None:
        original(module, state)
        if not is_dynamo_compiling() and not torch.compiler.is_compiling():
            weights = observers.here().weights
            weights.notice(module)
            weights.any_parameters |= bool(vars(module).get("_parameters"))

    modules.register_module_parameter_registration_hook(on_register("_parameters"))
    modules.register_module_buffer_registration_hook(on_register("_buffers"))
    modules.register_module_module_registration_hook(on_register("_modules"))
    around(torch.nn.Module, "__setstate__", set_state)


def _watch_calls(observers: Observers) -> None:
    """Report each outermost call of a module. Dynamo traces this wrapper, and must see only the original call."""
    original = torch.nn.Module.__call__

    def call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        observer = observers.local.observer or observers.here()
        if observer.depth:  # all that `original` does, so that a nested call gains no frame
            return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)
        if get_worker_info() is not None or torch_compat.REPLICA_ATTRIBUTE in vars(self):
            return original(self, *args, **kwargs)
        use = observer.model_outputs.call_from(sys._getframe(1), self.training, observer.captured is not None)
        if not observer.is_model(self):
            if use.trains or observer.in_weightless:
                return original(self, *args, **kwargs)
            observer.in_weightless = True
            try:
                output = original(self, *args, **kwargs)
            finally:
                observer.in_weightless = False
            if any(tensor.dim() for tensor in tensors_in((args, kwargs))):  # a meter is given single numbers
                observer.observe(observer.after_weightless, self, output, use)
            return output
        observer.observe(observer.before_forward, self, (args, kwargs), use)
        observer.depth += 1
        try:
            output = original(self, *args, **kwargs)
        finally:
            observer.depth -= 1
        if not use.trains or observer.unit != OPTIMIZER or observer.model_inputs.is_tracking:
            observer.observe(observer.after_forward, self, output, use)
        return output

    replace(torch.nn.Module, "__call__", call)


def _watch_compiled_functions(observers: Observers) -> None:
    """Report what a function from `torch.compile` returns, unless it is part of a model, or takes a step itself."""

    def compile_function(original: Function, *args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        source = args[0] if args else kwargs.get("model")
        if not isinstance(source, FunctionType | MethodType) or source.__name__ == "_call_impl":
            return compiled

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return compiled(*args, **kwargs)
            observer = observers.local.observer or observers.here()
            if observer.depth or observer.in_update or get_worker_info() is not None:
                return compiled(*args, **kwargs)
            use = observer.model_outputs.call_from(sys._getframe(1), False, observer.captured is not None)
            backward_count = observer.backward_count
            output = compiled(*args, **kwargs)
            if not use.trains and observer.backward_count == backward_count:
                observer.observe(observer.after_compiled, call.__name__, output, use)
            return output

        return call

    around(torch, "compile", compile_function)


def _watch_loaders(observers: Observers) -> None:
    """Report each batch that a DataLoader gives, and how long it took."""

    def next_batch(original: Function, iterator: object) -> Any:
        observer = observers.local.observer or observers.here()
        if observer.depth:
            return original(iterator)
        observer.depth += 1
        began = time.perf_counter()
        try:
            batch = original(iterator)
        finally:
            observer.depth -= 1
        if observer.unit is not None or observer is observers.main:  # another thread may only fetch batches ahead
            observer.observe(observer.after_load, batch, time.perf_counter() - began)
        return batch

    around(torch_compat.LoaderIterator, "__next__", next_batch)


def _watch_backward(observers: Observers) -> None:
    """Report each outermost backward pass, and the loss before a `GradScaler` scales it."""

    def run(original: Function, args: Any, kwargs: Any, roots: object, inputs: object, is_loss: bool) -> Any:
        observer = observers.local.observer or observers.here()
        if observer.in_backward or (observer.depth and not is_loss):
            return original(*args, **kwargs)
        if observer is not observers.lead:
            observers.begins_backward(observer)
        observer.backward_count += 1
        observer.observe(observer.before_backward, roots, inputs, is_loss)
        observer.in_backward = True
        observer.depth += 1
        try:
            returned = original(*args, **kwargs)
        finally:
            observer.depth -= 1
            observer.in_backward = False
        if observer.unit != OPTIMIZER:
            observer.observe(observer.after_backward, returned)
        return returned

    def backward(original: Function, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        return run(original, args, kwargs, args[0] if args else kwargs.get("tensors"), None, True)

    def grad(original: Function, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        given = dict(zip(("outputs", "inputs"), args, strict=False)) | kwargs
        return run(original, args, kwargs, given.get("outputs"), given.get("inputs"), False)

    def scale(original: Function, scaler: object, outputs: object, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            observer = observers.local.observer or observers.here()
            observer.observe(observer.before_scaling, outputs)
        return original(scaler, outputs, *args, **kwargs)

    around(torch.autograd, "backward", backward)
    around(torch.autograd, "grad", grad)
    around(torch.amp.GradScaler, "scale", scale)


def _watch_optimizers(context: Context, observers: Observers, updates: split_updates.SplitUpdates) -> None:
    """Report each optimizer step.

    We patch `profile_hook_step`, with which torch wraps the `step` of every optimizer class when it is first used.
    """
    wrap = torch.optim.Optimizer.profile_hook_step

    def profile_hook_step(function: Function) -> Function:
        observers.has_optimizer = True
        original = wrap(function)

        @functools.wraps(original)
        def step(self: object, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                torch_compat.graph_break()  # torch's optimizers break the graph here as well
            observer = observers.local.observer or observers.here()
            if observer.in_update:  # a wrapper around another optimizer is one step
                updates.before_part(observer, self)
                return original(self, *args, **kwargs)
            for callback in context.before_update if observer is observers.lead else ():
                context.record.safely(callback)(self)
            if observer.unit != OPTIMIZER:
                observer.observe(observer.before_update, self)
            observer.in_update = True
            try:
                result = original(self, *args, **kwargs)
            finally:
                observer.in_update = False
            observer.observe(observer.after_update, self)
            return result

        return step

    def make_state(original: Function, *args: Any, **kwargs: Any) -> Any:
        """A distributed checkpoint steps a fresh optimizer with a rate of 0, only to have it make its state."""
        observer = observers.here()
        before, observer.in_update = observer.in_update, True
        try:
            return original(*args, **kwargs)
        finally:
            observer.in_update = before

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)
    context.after_import(torch_compat.STATE_DICTS, lambda module: torch_compat.patch_false_step(module, make_state))


def _watch_saving(context: Context, observers: Observers) -> None:
    """Keep all saving out of the step times."""

    def interrupt_timing(path: object) -> None:
        if observer := observers.local.observer:
            observer.interrupt_timing()

    context.on_saving.append(interrupt_timing)


def _keep_scriptable() -> None:
    """Register our wrappers with TorchScript, which knows the functions that they wrap by their identity."""
    for function in (torch.autograd.backward, torch.autograd.grad, torch.manual_seed, torch.save):
        if name := torch_compat.find_jit_builtin(getattr(function, "__wrapped__", function)):
            torch_compat.register_jit_builtin(function, name)


def _watch_graphs(context: Context, observers: Observers) -> None:
    """Follow CUDA graphs. Nothing runs during capture, so what was seen then is observed after each replay."""
    seen: weakref.WeakKeyDictionary[Any, tuple[Observer, list[Observation]]] = weakref.WeakKeyDictionary()

    def capture_begin(original: Function, graph: object, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        observers.here().captured = []
        context.record.event(GraphCaptured())

    def capture_end(original: Function, graph: object, *args: Any, **kwargs: Any) -> None:
        observer = observers.here()
        seen[graph], observer.captured = (observer, observer.captured or []), None
        original(graph, *args, **kwargs)

    def replay(original: Function, graph: object, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        if graph in seen and not observers.here().depth:
            observer, observations = seen[graph]
            for method, arguments in observations:
                observer.observe(method, *arguments)

    around(torch.cuda.CUDAGraph, "capture_begin", capture_begin)
    around(torch.cuda.CUDAGraph, "capture_end", capture_end)
    around(torch.cuda.CUDAGraph, "replay", replay)
