"""See each draw from an RNG, to find those that threads share, and to give threads their own for an experiment."""

import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from ..context import Context
from ..patching import Function, PatchableClass, around, is_imported
from ..protocol.events import SharedRngUsed
from ..protocol.settings import Source
from .seeding_state import unrecorded

NO_DRAWS = {"seed", "get_state", "set_state", "spawn", "bit_generator"}
TORCH_DRAWS = {"rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"}
TORCH_DRAWS |= {"uniform_", "normal_", "random_", "bernoulli_", "exponential_"}
REMEMBERED_RNGS = 1000


class _Thread(threading.local):
    inside = False  # one draw makes others
    frame: FrameType | None = None  # the user's, in which the last draw was made
    seeds: Iterator[int] = itertools.count()


def install(context: Context) -> None:
    is_controlled = any(name.startswith(Source.SHARED_RNG) for name in context.settings.intervention.controls)
    if is_controlled or context.settings.instruments.trace_python:
        _Draws(context).install()


class _Draws:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._thread = _Thread()
        self._users: dict[int, tuple[object, set[int]]] = {}  # each RNG, with the threads that drew from it

    def install(self) -> None:
        """All of `random`'s functions draw through these two."""
        for name in ("random", "getrandbits"):
            self._patch(random.Random, name, "random", random.Random)
            setattr(random, name, getattr(random.seed.__wrapped__.__self__, name))  # type: ignore[attr-defined]
        self._context.after_import("numpy.random", self._watch_numpy)
        around(threading.Thread, "_bootstrap_inner", self._run_thread)

    def _watch_numpy(self, numpy_random: ModuleType) -> None:
        for kind, make in ((numpy_random.RandomState,) * 2, (numpy_random.Generator, numpy_random.default_rng)):
            for name in [name for name in vars(kind) if not name.startswith("_") and name not in NO_DRAWS]:
                self._patch(PatchableClass(kind), name, "numpy", make)
                owner = getattr(getattr(numpy_random, name, None), "__self__", None)
                if isinstance(owner, kind):
                    setattr(numpy_random, name, getattr(owner, name))

    def _patch(self, kind: Any, name: str, library: str, make: Callable[[int], object]) -> None:
        original, thread = getattr(kind, name), self._thread

        def draw(rng: object, /, *args: Any, **kwargs: Any) -> Any:
            if thread.inside:
                return original(rng, *args, **kwargs)
            thread.inside = True
            try:
                seed = self._seed_instead(rng, library)
                result = original(rng if seed is None else unrecorded(make, seed), *args, **kwargs)
                for callback in self._context.after_draw:
                    callback(library)
                return result
            finally:
                thread.inside = False

        draw.__name__ = name  # by which a bound method is pickled
        setattr(kind, name, draw)

    def _run_thread(self, original: Function, thread: threading.Thread) -> None:
        """torch's functions cannot be replaced without its compiler noticing. A mode sees them in one thread only."""
        if not is_imported("torch"):
            original(thread)
            return
        import torch

        seed_instead = self._seed_instead

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                kwargs = kwargs or {}
                if getattr(function, "__name__", "") in TORCH_DRAWS:
                    seed = seed_instead(kwargs.get("generator") or torch.default_generator, "torch", always=True)
                    if seed is not None:
                        device = kwargs.get("device") or getattr(next(iter(args), None), "device", "cpu")
                        kwargs["generator"] = unrecorded(torch.Generator(device).manual_seed, seed)
                return function(*args, **kwargs)

        with Mode():
            original(thread)

    def _seed_instead(self, rng: object, library: str, always: bool = False) -> int | None:
        """Note a draw. If the experiment controls it, return the seed of the RNG to draw from instead.

        That seed counts the draws within one call of the user's function, so the order of the threads has no part in
        it. `always` takes the RNG for shared, as the main thread's draws from it are not seen.
        """
        if len(self._users) > REMEMBERED_RNGS:
            self._users.clear()
        _, threads = self._users.setdefault(id(rng), (rng, set()))
        threads.add(threading.get_ident())
        if threading.current_thread() is threading.main_thread():
            return None
        sites, thread = self._context.sites, self._thread
        frame: FrameType | None = sys._getframe()
        while frame is not None and sites[frame.f_code.co_filename] is None:
            frame = frame.f_back
        site = sites.innermost(frame)
        if always or len(threads) > 1:
            called = sites.library(sys._getframe(), skip=("numpy", "torch"))
            self._context.record.event(SharedRngUsed(library, site=site, frame=called))
        if not self._context.is_controlled(Source.SHARED_RNG, site):
            return None
        if frame is not thread.frame or thread.seeds is _Thread.seeds:
            thread.frame, thread.seeds = frame, itertools.count()
        return next(thread.seeds)
