"""Find how the user can seed an RNG that a library makes: by a parameter or a method of the object that owns it."""

import inspect
import itertools
import re
from collections.abc import Iterator
from types import FrameType

from ..context import Context
from ..protocol.events import SeedOption
from ..protocol.settings import Site
from ..user_code import frames_outside_probe

SEED_PARAMETER = re.compile(r"(\w+_)?seed|random_state|rng")
SEED_METHODS = ("seed", "set_seed", "set_random_seed", "manual_seed", "set_random_state", "seed_instance", "reseed")
REMEMBERED_OBJECTS = 100_000


class RngOwners:
    """Remembers where the user's code made each object without giving it the seed that it takes."""

    def __init__(self, context: Context) -> None:
        self._sites = context.sites
        self._made: dict[tuple[int, type], SeedOption] = {}
        self._called: dict[tuple[str, str], Site] = {}  # the user's latest call of each package's function
        context.on_library_call.append(self._on_call)

    def _on_call(self, frame: FrameType) -> None:
        if frame.f_code.co_flags & inspect.CO_VARKEYWORDS and (site := self._sites.innermost(frame)):
            self._called[_name_of(frame)] = site
        if frame.f_code.co_name == "__init__" and len(self._made) < REMEMBERED_OBJECTS:
            owner, site = _self_of(frame), self._sites.innermost(frame)
            self._made.pop((id(owner), type(owner)), None)
            if site and (parameter := _unset_seed(frame) or _seed_of_base_classes(frame)):
                self._made[id(owner), type(owner)] = SeedOption(site, type(owner).__name__, parameter=parameter)

    def options(self) -> tuple[SeedOption, ...]:
        """Return the ways to seed the RNG that is being made right now, the likeliest first."""
        frames: list[FrameType] = []
        for frame in frames_outside_probe():
            if self._sites[frame.f_code.co_filename] is not None:
                options = (*self._options(frames[::-1]), *self._of_variables(frame, frames))
                return tuple(dict.fromkeys(options or self._of_inner_class(frames)))
            frames.append(frame)
        return ()

    def _options(self, frames: list[FrameType]) -> Iterator[SeedOption]:
        """`frames` are those that the user's line called, outermost first."""
        site = self._sites.here()
        for owner in map(_self_of, frames):
            if made := self._made.get((id(owner), type(owner))):
                yield made
        # In a pipeline, `dataset.shuffle(...)` passes its keywords to a `_shuffle` that runs later.
        for frame in frames:
            if (built := self._called.get(_name_of(frame))) and (parameter := _unset_seed(frame)):
                yield SeedOption(built, _name_of(frame)[1], parameter=parameter)
        for frame in frames if site else ():
            owner, code = _self_of(frame), frame.f_code
            if site and code.co_name != "__init__" and (parameter := _unset_seed(frame)):
                yield SeedOption(site, code.co_name, parameter=parameter)
            if site and (method := _seed_method(owner)):
                yield SeedOption(site, code.co_name, method=method)
            if not code.co_flags & inspect.CO_VARKEYWORDS:  # else it may be a decorator
                return

    def _of_variables(self, user: FrameType, frames: list[FrameType]) -> Iterator[SeedOption]:
        """Offer the method of an object that the user has handed to another, as an environment to a collector."""
        variables = {id(value): name for name, value in (user.f_globals | dict(user.f_locals)).items()}
        for owner in map(_self_of, frames[:-1]):
            if id(owner) in variables and (method := _seed_method(owner)) and (site := self._sites.innermost(user)):
                yield SeedOption(site, "", method=method, receiver=variables[id(owner)])

    def _of_inner_class(self, frames: list[FrameType]) -> Iterator[SeedOption]:
        """Name the class to seed, if the library made the object itself, as a study does its default sampler.

        From the RNG outwards, each object passes its seed on to the last. The outermost is the one that users know.
        """
        owners = (owner for owner in map(_self_of, frames) if owner is not None)
        seeded = list(itertools.takewhile(_seed_of_class, map(type, owners)))
        if seeded and (site := self._sites.here()):
            yield SeedOption(site, seeded[-1].__name__, parameter=_seed_of_class(seeded[-1]))


def _seed_method(owner: object) -> str:
    return next((name for name in SEED_METHODS if callable(inspect.getattr_static(type(owner), name, None))), "")


def _name_of(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name.strip("_")


def _self_of(frame: FrameType) -> object:
    return frame.f_locals.get("self")


def _unset_seed(frame: FrameType) -> str:
    code = frame.f_code
    names = filter(SEED_PARAMETER.fullmatch, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    in_order = sorted(names, key=lambda name: name == "rng")  # it may want an RNG, and no number
    return next((name for name in in_order if frame.f_locals.get(name, 0) is None), "")


def _seed_of_base_classes(frame: FrameType) -> str:
    """Name a seed parameter to which this `__init__` may pass its keywords."""
    return _seed_of_class(type(_self_of(frame))) if frame.f_code.co_flags & inspect.CO_VARKEYWORDS else ""


def _seed_of_class(kind: type) -> str:
    """Name a seed parameter of a class's constructor, or of its bases'."""
    constructors = (vars(base).get("__init__") for base in kind.__mro__)
    codes = (getattr(inspect.unwrap(one), "__code__", None) for one in constructors if inspect.isfunction(one))
    names = (name for code in codes if code for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return next(filter(SEED_PARAMETER.fullmatch, names), "")
