"""Find the random number generators that a script holds, and read and write their states."""

import functools
import gc
import itertools
import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import torch

from .. import torch_compat
from ..fingerprint.tensors import SCALARS, attributes_of
from ..protocol.resume import CUDA, NUMPY, PYTHON, TORCH
from .values import Slot

MOST_OBJECTS = 5000  # that one search looks into
MOST_ITEMS = 100  # of one list or dict
NOT_SEARCHED = (*SCALARS, torch.Tensor, type, ModuleType, FunctionType)

Named = tuple[str, object]


def global_generators(on_gpu: bool = True) -> dict[str, Slot]:
    """Return the global generators of torch, Python and NumPy. A forked worker must leave out the GPU's."""
    slots = {
        TORCH: Slot(torch.default_generator.get_state, torch.default_generator.set_state),
        PYTHON: Slot(random.getstate, random.setstate),
    }
    if on_gpu and torch_compat.cuda_started():
        of_cuda = torch.cuda.default_generators[torch.cuda.current_device()]
        slots[CUDA] = Slot(of_cuda.get_state, of_cuda.set_state)
    if numpy := sys.modules.get("numpy.random"):
        slots[NUMPY] = Slot(numpy.get_state, numpy.set_state)
    return slots


def generators_in(variables: Iterable[Named], on_gpu: bool = True) -> dict[str, Slot]:
    """Find the generators that these variables hold, nearest first, under names such as `self.mixup.rng`.

    It calls none of the user's code. A generator gets every name that leads to it, as another run may have only one.
    """
    found = {}
    seen: set[int] = set()
    queue = list(variables)
    for name, value in queue:
        if issubclass(type(value), NOT_SEARCHED):
            continue
        if slot := _slot_of(value, on_gpu):
            found[f"`{name}`"] = slot
        elif id(value) not in seen and len(seen) < MOST_OBJECTS:
            members = [(name + suffix, member) for suffix, member in _members_of(value)]
            if members:  # a module has many empty dicts, which must not use up MOST_OBJECTS
                seen.add(id(value))
                queue += members
    return found


def _members_of(value: Any) -> Iterable[Named]:
    """Return what an object holds, each with the text that follows the object's name."""
    kind = type(value)
    if kind is GeneratorType:
        frame = value.gi_frame
        if not frame or str(frame.f_globals.get("__name__")).startswith("torch."):
            return ()  # a sampler's own generator lasts for one epoch, and follows from another
        return [(f".{name}", member) for name, member in list(frame.f_locals.items())]
    attributes = [(f".{name}", member) for name, member in attributes_of(value).items()]
    items: Iterator[tuple[object, object]]
    if issubclass(kind, dict):
        items = iter(dict.items(value))
    elif issubclass(kind, list | tuple):
        items = enumerate(list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value))
    else:  # such as a deque or an iterator
        items = enumerate(() if attributes else gc.get_referents(value))
    first = list(itertools.islice(items, MOST_ITEMS))
    return attributes + [(f"[{key if type(key) in SCALARS else n!r}]", one) for n, (key, one) in enumerate(first)]


def _slot_of(value: Any, on_gpu: bool) -> Slot | None:
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, torch.Generator):
        return Slot(value.get_state, value.set_state) if on_gpu or value.device.type == "cpu" else None
    if kind is random.Random:
        return Slot(value.getstate, value.setstate)
    if numpy and kind is numpy.RandomState:
        return Slot(value.get_state, value.set_state)
    if numpy and kind is numpy.Generator:
        source = value.bit_generator
        return Slot(functools.partial(getattr, source, "state"), functools.partial(setattr, source, "state"))
    return None


def checksum(value: Any) -> int:
    """Return a number that stands for a generator's state, or for a list of such."""
    if isinstance(value, dict):
        return checksum(list(value.values()))
    if isinstance(value, list | tuple):
        plain = [one if isinstance(one, int) else checksum(one) for one in value]
        return zlib.crc32(repr(plain).encode())
    return zlib.crc32(repr(value.tolist() if hasattr(value, "tolist") else value).encode())
