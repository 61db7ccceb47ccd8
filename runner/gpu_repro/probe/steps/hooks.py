"""Patch torch so that the observer is told of model calls, batches, backward passes, updates and checkpoints.

Torch's global module hooks would put every nested call on its slow path and into compiled graphs, so `Module.__call__`
is wrapped instead: a nested call costs two tests.
"""

import functools
import time
import weakref
from threading import get_ident
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as modules

from .. import torch_compat
from ..context import Context
from ..patching import Function, around, replace
from .observer import OPTIMIZER, Observation, Observer


def install(context: Context) -> Observer:
    """Make the process's observer, and connect it to torch."""
    observer = Observer(context)
    _watch_registration(observer)
    _watch_calls(observer)
    _watch_loaders(observer)
    _watch_backward(observer)
    _watch_optimizers(observer)
    _watch_graphs(observer)
    _watch_saving(context, observer)
    _keep_scriptable()
    context.after_seeding.append(lambda: observer.observe(observer.after_seeding))
    context.before_exit.append(observer.at_exit)
    return observer


def _watch_registration(observer: Observer) -> None:
    """Report each module as it is built or copied, to learn of those that are never called, such as EMA copies."""

    def on_register(table: str) -> Function:
        def hook(module: torch.nn.Module, name: str, value: object) -> None:
            if not is_dynamo_compiling() and not torch.compiler.is_compiling():
                known = getattr(module, table)
                observer.weights.notice(module, changed=table == "_modules" or name not in known)

        return hook

    def set_state(original: Function, module: torch.nn.Module, state: object) -> None:
        original(module, state)
        if not is_dynamo_compiling() and not torch.compiler.is_compiling():
            observer.weights.notice(module)

    modules.register_module_parameter_registration_hook(on_register("_parameters"))
    modules.register_module_buffer_registration_hook(on_register("_buffers"))
    modules.register_module_module_registration_hook(on_register("_modules"))
    around(torch.nn.Module, "__setstate__", set_state)


def _watch_calls(observer: Observer) -> None:
    """Report each outermost call of a model. Dynamo traces this wrapper, and must see only the original call."""
    original = torch.nn.Module.__call__

    def call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        if observer.depth:  # all that `original` does, so that a nested call gains no frame
            return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)
        if not observer.is_model_call(self):
            return original(self, *args, **kwargs)
        training = torch.is_grad_enabled()
        observer.observe(observer.before_forward, self, (args, kwargs), training)
        observer.depth += 1
        try:
            output = original(self, *args, **kwargs)
        finally:
            observer.depth -= 1
        if not training or observer.unit != OPTIMIZER or observer.model_inputs.is_tracking:
            observer.observe(observer.after_forward, self, output, training)
        return output

    replace(torch.nn.Module, "__call__", call)


def _watch_loaders(observer: Observer) -> None:
    """Report each batch that a DataLoader gives the training thread, and how long it took."""

    def next_batch(original: Function, iterator: object) -> Any:
        if observer.depth or get_ident() != observer.thread:
            return original(iterator)
        observer.depth += 1
        began = time.perf_counter()
        try:
            batch = original(iterator)
        finally:
            observer.depth -= 1
        observer.observe(observer.after_load, batch, iterator, time.perf_counter() - began)
        return batch

    around(torch_compat.LoaderIterator, "__next__", next_batch)


def _watch_backward(observer: Observer) -> None:
    """Report each outermost backward pass, and the loss before a `GradScaler` scales it."""

    def run(original: Function, args: Any, kwargs: Any, roots: object, inputs: object, is_loss: bool) -> Any:
        if observer.in_backward or (observer.depth and not is_loss):
            return original(*args, **kwargs)
        observer.thread = get_ident()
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

    def scale(original: Function, scaler: object, outputs: object) -> Any:
        if not is_dynamo_compiling():
            observer.observe(observer.before_scaling, outputs)
        return original(scaler, outputs)

    around(torch.autograd, "backward", backward)
    around(torch.autograd, "grad", grad)
    around(torch.amp.GradScaler, "scale", scale)


def _watch_optimizers(observer: Observer) -> None:
    """Report each optimizer step.

    We patch `profile_hook_step`, with which torch wraps the `step` of every optimizer class when it is first used.
    """
    wrap = torch.optim.Optimizer.profile_hook_step

    def profile_hook_step(function: Function) -> Function:
        observer.has_optimizer = True
        original = wrap(function)

        @functools.wraps(original)
        def step(self: object, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                torch_compat.graph_break()  # torch's optimizers break the graph here as well
            if observer.in_update:  # a wrapper around another optimizer is one step
                return original(self, *args, **kwargs)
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

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)


def _watch_saving(context: Context, observer: Observer) -> None:
    """Report what goes through `torch.save`, and keep all saving out of the step times."""

    def save(original: Function, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and get_ident() == observer.thread:
            observer.observe(observer.before_save, args[0] if args else kwargs.get("obj"))
            for callback in context.on_saving:
                callback(args[1] if len(args) > 1 else kwargs.get("f"))
        return original(*args, **kwargs)

    def interrupt_timing(path: object) -> None:
        if get_ident() == observer.thread:
            observer.interrupt_timing()

    context.on_saving.append(interrupt_timing)
    torch.save = around(torch.serialization, "save", save)


def _keep_scriptable() -> None:
    """Register our wrappers with TorchScript, which knows the functions that they wrap by their identity."""
    for function in (torch.autograd.backward, torch.autograd.grad, torch.manual_seed, torch.save):
        if name := torch_compat.find_jit_builtin(function.__wrapped__):
            torch_compat.register_jit_builtin(function, name)


def _watch_graphs(observer: Observer) -> None:
    """Follow CUDA graphs. Nothing runs during capture, so what was seen then is observed after each replay."""
    seen: weakref.WeakKeyDictionary[Any, list[Observation]] = weakref.WeakKeyDictionary()

    def capture_begin(original: Function, graph: object, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        observer.captured = []

    def capture_end(original: Function, graph: object) -> None:
        seen[graph], observer.captured = observer.captured or [], None
        original(graph)

    def replay(original: Function, graph: object) -> None:
        original(graph)
        if not observer.depth:
            for method, args in seen.get(graph, ()):
                observer.observe(method, *args)

    around(torch.cuda.CUDAGraph, "capture_begin", capture_begin)
    around(torch.cuda.CUDAGraph, "capture_end", capture_end)
    around(torch.cuda.CUDAGraph, "replay", replay)
