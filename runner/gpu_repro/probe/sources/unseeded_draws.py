"""Find the line that first draws from a global RNG that nobody has seeded.

After each line of the user's code we look whether the RNG's state has moved. That sees draws made by any library, in
Python or C, and wraps none of them. Only runs with `Instruments.trace_python` pay for it.
"""

import os
import random
import sys
from collections.abc import Callable
from types import FrameType

from ..context import Context
from ..protocol.events import UnseededDraw
from ..protocol.settings import AFTER_FORK, LibraryFrame, Site


def _numpy_state() -> object:
    state = sys.modules["numpy.random"].get_state(legacy=False)["state"]
    return (state["pos"], state["key"][0]) if "key" in state else str(state)


def _torch_state() -> object:
    import ctypes

    from ..no_tracing import without_tracing

    state = without_tracing(sys.modules["torch"].default_generator.get_state)
    return ctypes.string_at(state.data_ptr(), 64)  # the seed, the position and the first words


def _cuda_state() -> object:
    try:
        return sum(generator.get_offset() for generator in sys.modules["torch"].cuda.default_generators)
    except RuntimeError:  # during CUDA-graph capture
        return 0


STATE_READERS: dict[str, Callable[[], object]] = {
    "random": random.getstate,
    AFTER_FORK: random.getstate,
    "numpy": _numpy_state,
    "torch": _torch_state,
    "cuda": _cuda_state,
}
ALSO_SEEDS = {"torch": ("cuda",), "random": (AFTER_FORK,)}


class UnseededDrawTracer:
    """Watches each global RNG until it is seeded or drawn from."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._watched: dict[str, object] = {}
        self._line: Site | None = None
        if context.settings.instruments.trace_python:
            context.on_user_code.append(self._on_line)
            context.after_draw.append(self._after_draw)
            os.register_at_fork(after_in_child=self._after_fork)
            context.before_exit.append(self.check)

    def watch(self, rng: str) -> None:
        """Start watching a global RNG. "torch" includes those of the GPUs."""
        self._watched[rng] = STATE_READERS[rng]()
        if rng == "torch":
            self._watched["cuda"] = _cuda_state()

    def seeded(self, rng: str, instance: object = None) -> None:
        """Stop watching the RNGs that a seeding call has covered.

        `instance` is the object whose method was called, which may be a global RNG after all.
        """
        names = [rng, *ALSO_SEEDS.get(rng, ())]
        if rng == "torch.Generator":
            torch = sys.modules["torch"]
            names = ["torch"] if instance is torch.default_generator else []
            if any(instance is default for default in torch.cuda.default_generators):
                names.append("cuda")
        for name in names:
            self._watched.pop(name, None)

    def check(self, only: tuple[str, ...] = tuple(STATE_READERS), frame: LibraryFrame | None = None) -> None:
        """Record a draw, on the line that last ran, for each watched RNG whose state has moved."""
        for name, before in list(self._watched.items()):
            if name not in only or (state := STATE_READERS[name]()) == before:
                continue
            if self._line is not None and self._context.sites.is_import(self._line):
                self._watched[name] = state  # a library drew a number while it was imported
            elif self._watched.pop(name, None) is not None:
                rng = "torch" if name == "cuda" else name
                self._context.record.event(UnseededDraw(rng, site=self._line, frame=frame))

    def _after_draw(self, rng: str) -> None:
        """Look at once, while the library that drew is still on the stack."""
        names = (rng, *ALSO_SEEDS.get(rng, ()))
        if not self._watched.keys().isdisjoint(names):
            self.check(names, self._context.sites.library(sys._getframe(), skip=("numpy",)))

    def _after_fork(self) -> None:
        """In a forked child, leave CUDA alone, and watch `random` anew, as Python has seeded it afresh."""
        self._watched.pop("random", None)
        self._watched.pop("cuda", None)
        self.watch(AFTER_FORK)

    def _on_line(self, frame: FrameType, event: str, arg: object) -> None:
        """Check the line that has just run, and remember the next one."""
        if self._watched:
            self.check()
        self._line = self._context.sites.innermost(frame.f_back if event == "return" else frame)
