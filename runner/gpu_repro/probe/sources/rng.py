"""Record how RNGs are seeded and where entropy is read from the OS, and control those that an experiment names."""

import os
import random
import sys
import time
import zlib
from types import ModuleType
from typing import Any

from ..context import Context
from ..patching import Function, PatchableClass, around
from ..protocol.events import OsEntropyRead, SeedCall, UnseededPrivateRng
from ..protocol.settings import AFTER_FORK, FIXED_SEED, MAX_SEED, Seeding, Source
from ..user_code import POOLS, calling_modules
from .rng_owners import RngOwners
from .seeding_state import is_unrecorded, unrecorded
from .unseeded_draws import ALSO_SEEDS, UnseededDrawTracer

# Their seeds follow from another RNG's, name temporary files, or serve torch's compiler.
IGNORED_CALLERS = ("torch.", "tempfile", "multiprocessing.", "sympy.")
LONGEST_SEED = 200  # characters that are recorded as they are
ENTROPY_MODULES = ("random", "secrets", "uuid")  # between a caller and `os.urandom`
PROBE_PACKAGE = str(__package__).rpartition(".")[0]


def install(context: Context) -> None:
    _SeedingHooks(context).install()


class _SeedingHooks:
    """Patches the seeding functions of `random`, NumPy and torch. Only a diagnosis patches C classes and `urandom`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._diagnosing = self._settings.instruments.trace_python or bool(self._settings.intervention.controls)
        self._owners = RngOwners(context)
        self._draws = UnseededDrawTracer(context)
        self._pass_through: tuple[str, ...] = ENTROPY_MODULES  # modules that only pass a seeding call on
        self._streams: dict[object, random.Random] = {}
        self._controlled: dict[str, Function] = {}  # how to seed each global RNG that only this experiment has seeded

    def install(self) -> None:
        """Patch `random` now, and NumPy and torch when the script imports them."""
        self._prepare_global("random", random.seed)
        self._patch_seeding(random, "seed", "random", "a")
        self._patch_seeding(random.Random, "seed", "random.Random", "a", private=True, at=1)
        if self._context.is_controlled(Source.GLOBAL_RNG, AFTER_FORK):
            os.register_at_fork(after_in_child=lambda: self._control(AFTER_FORK, random.seed))
        if self._settings.intervention.controls:
            for queue in ("Queue", "SimpleQueue"):
                self._context.patch("multiprocessing.queues", f"{queue}.get", self._next_task)
        if self._diagnosing:
            around(random, "_urandom", self._urandom)
            around(os, "urandom", self._urandom)
        self._context.after_import("numpy.random", self._watch_numpy)
        self._context.after_import("torch", self._watch_torch)

    def _prepare_global(self, rng: str, seed: Function) -> None:
        """Seed a global RNG if this run is to, or else watch for its first draw if it traces RNGs."""
        if self._settings.seeding != Seeding.SCRIPT:
            unrecorded(seed, self._settings.seed)
        elif self._context.is_controlled(Source.GLOBAL_RNG, rng):
            self._control(rng, seed)
        elif self._settings.instruments.trace_python:
            self._draws.watch(rng)

    def _control(self, rng: str, seed: Function) -> None:
        unrecorded(seed, FIXED_SEED)
        self._controlled[rng] = seed

    def _next_task(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """Seed the controlled RNGs again for each task of a pool, or its draws would depend on the worker's last."""
        task = original(*args, **kwargs)
        if next(calling_modules(), "").endswith(POOLS) and sys.modules["multiprocessing"].parent_process():
            for seed in list(self._controlled.values()):
                unrecorded(seed, FIXED_SEED)
        return task

    def _watch_numpy(self, numpy_random: ModuleType) -> None:
        """Prepare NumPy's global RNG, and patch the ways to seed it and its RNG objects."""
        self._prepare_global("numpy", numpy_random.seed)
        self._patch_seeding(numpy_random, "seed", "numpy", "seed")
        self._patch_seeding(numpy_random, "default_rng", "numpy.random.default_rng", "seed", private=True)
        # Every NumPy RNG that gets no seed asks this function for one.
        if hasattr(numpy_random.bit_generator, "randbits"):
            around(numpy_random.bit_generator, "randbits", self._numpy_entropy)
        if self._diagnosing:
            state = PatchableClass(numpy_random.MT19937)
            self._patch_seeding(state, "_legacy_seeding", "numpy.random.RandomState", "seed", private=True, at=1)

    def _watch_torch(self, torch: Any) -> None:
        """Prepare torch's global RNG, and patch the ways to seed it and a `torch.Generator`."""
        from .. import torch_compat

        self._pass_through += torch_compat.DYNAMO_WRAPPER_MODULES
        self._prepare_global("torch", torch.manual_seed)
        torch.manual_seed = self._patch_seeding(torch.random, "manual_seed", "torch", "seed")
        torch.seed = around(torch.random, "seed", self._torch_reseed)
        for name in ("manual_seed", "manual_seed_all"):
            self._patch_seeding(torch.cuda, name, "cuda", "seed")
        if self._diagnosing:
            generator = PatchableClass(torch.Generator)
            self._patch_seeding(generator, "manual_seed", "torch.Generator", "seed", private=True, at=1)
            around(generator, "seed", self._torch_entropy)

    def _patch_seeding(self, owner: Any, name: str, rng: str, keyword: str, private: bool = False, at: int = 0) -> Any:
        """Patch a seeding function so that `_choose_seed` decides its seed, and return the patched one.

        `at` and `keyword` say where the seed is among the arguments. `private` means that the RNG is not a global one.
        """

        def seed(original: Function, *args: Any, **kwargs: Any) -> Any:
            if is_unrecorded():
                return original(*args, **kwargs)
            self._draws.check()
            value = args[at] if len(args) > at else kwargs.pop(keyword, None)
            value = self._choose_seed(rng, value, private)
            try:
                return unrecorded(original, *args[:at], value, *args[at + 1 :], **kwargs)
            finally:
                self._draws.seeded(rng, args[0] if at else None)
                for covered in (rng, *ALSO_SEEDS.get(rng, ())):
                    self._controlled.pop(covered, None)
                if rng == "torch":
                    for callback in self._context.after_seeding:
                        callback()

        return around(owner, name, seed)

    def _choose_seed(self, rng: str, value: object, private: bool) -> object:
        """Record a seeding call, and return the seed that it is to use."""
        caller = next((name for name in calling_modules() if name not in self._pass_through), "")
        if caller.startswith(IGNORED_CALLERS):
            return value
        site = self._context.sites.here()
        called_from = self._context.sites.caller()
        frame = self._context.sites.library(sys._getframe(), skip=("numpy", "torch"))
        options = self._owners.options() if self._diagnosing and frame else ()
        if private and value is None:
            source = Source.PRIVATE_RNG
            self._context.record.event(UnseededPrivateRng(rng, called_from, options, site=site, frame=frame))
        else:
            source, now = Source.SEED_CALL, time.clock_gettime(time.CLOCK_REALTIME)
            call = SeedCall(rng, _seed_text(value), called_from, now, options, site=site, frame=frame)
            self._context.record.event(call)
        if self._context.is_controlled(source, site):
            return FIXED_SEED
        if self._settings.seeding == Seeding.OVERRIDE and hasattr(value, "__index__") and not private:
            return (value.__index__() + self._settings.seed) % (MAX_SEED + 1)
        return value

    def _numpy_entropy(self, original: Function, bits: int) -> object:
        """Wrap the function from which an unseeded NumPy RNG gets its seed."""
        if not is_unrecorded() and self._choose_seed("numpy.random", None, private=True) is not None:
            return FIXED_SEED
        return unrecorded(original, bits)

    def _torch_reseed(self, original: Function) -> Any:
        """Wrap `torch.seed`, which seeds the global RNG from the OS."""
        self._draws.check()
        self._draws.seeded("torch")
        if self._choose_seed("torch", None, private=False) is not None:
            return unrecorded(sys.modules["torch"].manual_seed, FIXED_SEED).initial_seed()
        return unrecorded(original)

    def _torch_entropy(self, original: Function, rng: Any) -> Any:
        """Wrap `torch.Generator.seed`, which seeds that RNG from the OS."""
        if not is_unrecorded() and self._choose_seed("torch.Generator", None, private=True) is not None:
            return unrecorded(rng.manual_seed, FIXED_SEED).initial_seed()
        return original(rng)

    def _urandom(self, original: Function, size: int) -> Any:
        """Record and control `os.urandom`, `SystemRandom`, `secrets` and `uuid4`, where the user's code calls them."""
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__", "").startswith((*ENTROPY_MODULES, PROBE_PACKAGE)):
            frame = frame.f_back
        if is_unrecorded() or frame is None or self._context.sites[frame.f_code.co_filename] is None:
            return original(size)
        site = self._context.sites.innermost(frame)
        self._context.record.event(OsEntropyRead(site=site))
        if not self._context.is_controlled(Source.OS_ENTROPY, site):
            return original(size)
        if site not in self._streams:
            self._streams[site] = unrecorded(random.Random, FIXED_SEED)
        return self._streams[site].randbytes(size)


def _seed_text(value: object) -> str:
    """Return a seed as text that is equal between runs exactly when the seed is."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    value = getattr(value, "entropy", value)
    simple = value is None or isinstance(value, int | float | str | bytes | list | tuple)
    text = repr(value) if simple else type(value).__name__
    # Never cut: the host could not redact half of a secret.
    return text if len(text) <= LONGEST_SEED else f"a long value (checksum {zlib.crc32(text.encode()):08x})"
