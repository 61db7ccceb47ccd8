"""Record what the host needs to compare ranks with each other: which share a model, and how they get their data."""

import itertools
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from .. import torch_compat
from ..context import Context
from ..patching import Function, around
from ..protocol.events import DataParallel, EpochShuffled, WrapperBypassed
from ..protocol.settings import Site, StepUnit
from .epochs import Epoch, Indices, Loaders, samplers_of
from .threads import Observers
from .weights import layers_of, state_of

SHUFFLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
KEPT_INDICES = 16
FEWEST_INDICES = 8  # two orders of fewer are too often equal by chance


def install(context: Context, observers: Observers, loaders: Loaders) -> None:
    if torch.distributed.is_available():
        _Wrappers(context, observers)
        _Shuffling(context, loaders)


class _Wrappers:
    """Finds the data-parallel wrappers that train, and the calls that go around them."""

    def __init__(self, context: Context, observers: Observers) -> None:
        self._context, self._observers = context, observers
        self._new: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._wrapper_of: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by a layer's id
        self._called: set[type] = set()
        around(torch.nn.parallel.DistributedDataParallel, "__init__", self._wrap)
        context.before_training_call.append(self._before_training_call)
        context.after_step.append(self._after_step)

    def _wrap(self, original: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        self._new[id(wrapper)] = wrapper
        self._wrapper_of.update({id(layer): wrapper for path, layer in layers_of(wrapper) if path})

    def _before_training_call(self, module: torch.nn.Module, inputs: object) -> None:
        if id(module) in self._wrapper_of:
            self._context.record.event(WrapperBypassed(**self._context.sites.place()))
        if type(module) not in self._called:
            self._called.add(type(module))
            if len(ranks := _ranks_that_shard(module)) > 1:
                self._context.record.event(DataParallel("FSDP", ranks))

    def _after_step(self) -> None:
        """Weights have their final names only once training has begun."""
        lead = self._observers.lead
        while self._new and lead.unit != StepUnit.FORWARD:
            _, wrapper = self._new.popitem()
            left_alone = tuple(f".{name}" for name in wrapper.parameters_to_ignore)
            trained = [tensor for tensor in state_of(wrapper, "_parameters") if tensor.requires_grad]
            names = [name for name in lead.weights.find_names(trained) if name and not name.endswith(left_alone)]
            ranks = tuple(torch.distributed.get_process_group_ranks(wrapper.process_group))
            self._context.record.event(
                DataParallel("DDP", ranks, () if torch_compat.has_local_sgd(wrapper) else tuple(names))
            )


def _ranks_that_shard(module: Any) -> tuple[int, ...]:
    """Return the ranks over which FSDP shards a model. On a mesh of more dimensions, some rightly share a batch."""
    classes = {kind.__name__ for kind in type(module).__mro__}
    parameters = list(state_of(module, "_parameters")) if classes & {"FSDPModule", "FullyShardedDataParallel"} else []
    meshes = [tensor.device_mesh for tensor in parameters if type(tensor).__name__ == "DTensor"]
    if "FSDPModule" in classes and meshes and all(mesh.ndim == 1 for mesh in meshes):
        return tuple(torch.distributed.get_process_group_ranks(meshes[0].get_group()))
    if "FullyShardedDataParallel" in classes and not meshes:
        return tuple(torch.distributed.get_process_group_ranks(module.process_group))
    return ()


class _Shuffling:
    """Records how each epoch of training begins, for a sampler that is meant to shuffle."""

    def __init__(self, context: Context, loaders: Loaders) -> None:
        self._context = context
        self._numbers = itertools.count(1)
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._open: weakref.WeakKeyDictionary[Epoch, tuple[str, int | None, Site | None, list[int]]]
        self._open = weakref.WeakKeyDictionary()
        loaders.on_begin.append(self._on_begin)
        loaders.on_batch.append(self._on_batch)

    def _on_begin(self, epoch: Epoch) -> bool:
        samplers = samplers_of(epoch.loader()) if torch.distributed.is_initialized() else []
        if (sampler := next(filter(_shuffles, samplers), None)) is None:
            return False
        deals_out = type(sampler).__iter__ is DistributedSampler.__iter__ and sampler.num_replicas > 1
        if sampler not in self._names:
            self._names[sampler] = f"{type(sampler).__name__} {next(self._numbers)}"
        # A script may make its DistributedSampler anew for each epoch. Each then stands for all from its line.
        site = self._context.sites.here()
        name = f"{type(sampler).__name__} at {site}" if deals_out else self._names[sampler]
        self._open[epoch] = name, sampler.seed + sampler.epoch if deals_out else None, site, []
        return True

    def _on_batch(self, epoch: Epoch, indices: Indices) -> None:
        if epoch not in self._open:
            return
        name, seed, site, order = self._open[epoch]
        order += (indices or ())[: KEPT_INDICES - len(order)]
        if epoch.trains and (len(order) == KEPT_INDICES or not indices):
            del self._open[epoch]
            if len(order) >= FEWEST_INDICES:
                self._context.record.event(EpochShuffled(name, tuple(order), seed, site=site))


def _shuffles(sampler: Any) -> bool:
    return isinstance(sampler, Hashable) and (
        isinstance(sampler, SHUFFLERS) or getattr(sampler, "__dict__", {}).get("shuffle") is True
    )
