"""Find where an op comes from: the user's line and the module, or for a backward op those of its forward op."""

import enum
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from .. import torch_compat
from ..context import Context
from ..patching import replace
from ..protocol.settings import LibraryFrame, Site
from ..steps.threads import Observers
from ..user_code import is_library, library_frame
from .compiled_sources import CompiledSource, CompiledSources
from .failures import Failures

REMEMBERED_NODES = 500_000
COMPILED = " (compiled)"  # ends the name of an op that runs in code from torch.compile


class Origin(NamedTuple):
    """The line and the module that an op is attributed to."""

    site: Site | None
    module: int | None  # its id, so that we keep no module alive
    backward: bool = False
    frame: LibraryFrame | None = None  # the innermost one below `site` that is not torch's
    compiled: CompiledSource | None = None

    def label(self, op: str) -> str:
        """Return the name to report for an op that runs here."""
        return op if self.compiled is None else op + COMPILED


class _Code(enum.Enum):
    """Whose code a file holds, if it is not torch's, Python's or ours."""

    USER = enum.auto()
    LIBRARY = enum.auto()
    GENERATED = enum.auto()


USER, LIBRARY, GENERATED = _Code  # as globals, because every op reads them
UNKNOWN_BACKWARD = Origin(None, None, True)


class Origins:
    """Tracks the stack of module calls, and the origin of each autograd node."""

    def __init__(self, context: Context, observers: Observers, failures: Failures) -> None:
        self._sites = context.sites
        self._observers = observers
        self._compiled = CompiledSources(context, failures)
        self._modules: list[int | None] = [None]
        self._by_node: dict[int, Origin] = {}
        self._last_node = -1
        self._code_in: dict[str, _Code | None] = {}
        self._library_frames: dict[tuple[str, int], LibraryFrame] = {}
        self._follow_modules()

    def _follow_modules(self) -> None:
        """Patch `Module.__call__` to keep the stack of running modules."""
        original, stack = torch.nn.Module.__call__, self._modules

        def call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(self, *args, **kwargs)
            stack.append(id(self))
            try:
                return original(self, *args, **kwargs)
            finally:
                stack.pop()

        replace(torch.nn.Module, "__call__", call)

    def mark(self) -> None:
        """Remember the origin of the newest autograd node.

        Call it at every op: autograd numbers a node just before it dispatches the op that made it.
        """
        node = torch_compat.next_node_number() - 1
        if node != self._last_node and torch_compat.running_node() is None:
            self._last_node = node
            if len(self._by_node) >= REMEMBERED_NODES:
                self._by_node = {n: o for n, o in self._by_node.items() if n > node - REMEMBERED_NODES // 2}
            site, frame, _ = self._read_stack(None)
            self._by_node.setdefault(node, Origin(site, self._modules[-1], True, frame))

    def here(self) -> Origin:
        """Return the origin of the op that is running."""
        node = torch_compat.running_node()
        site, frame, compiled = self._read_stack(None if node is None else torch_compat.BACKWARD_ENTRY_FUNCTION)
        if node is None or site is not None:  # in a backward pass, the user wrote this part of it
            origin = Origin(site, self._modules[-1], node is not None, frame)
        else:
            number = torch_compat.node_number(node)
            if type(node).__name__ == torch_compat.VIEW_UPDATE_NODE_CLASS:  # it wraps the node made just before it
                number -= 1
            origin = self._by_node.get(number, UNKNOWN_BACKWARD)
        if compiled is None:
            return origin
        frame = compiled.frame if compiled.site else compiled.frame or origin.frame
        return Origin(compiled.site or origin.site, origin.module, origin.backward, frame, compiled)

    def _read_stack(self, last_function: str | None) -> tuple[Site | None, LibraryFrame | None, CompiledSource | None]:
        """Return the user's innermost line, and the innermost library frame and generated code that it has called."""
        library = compiled = None
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and (code := frame.f_code).co_name != last_function:
            try:
                kind = self._code_in[code.co_filename]
            except KeyError:
                kind = self._code_in[code.co_filename] = self._classify(frame)
            if kind is USER:
                return self._sites.innermost(frame), library, compiled
            if kind is LIBRARY and library is None:
                library = self._library_frame(frame, code)
            elif kind is GENERATED and compiled is None:
                compiled = self._compiled.at(frame)
            frame = frame.f_back
        return None, library, compiled

    def _classify(self, frame: FrameType) -> _Code | None:
        if str(frame.f_globals.get("__name__")).startswith(torch_compat.GENERATED_MODULES + "."):
            return GENERATED
        if self._sites[frame.f_code.co_filename] is not None:
            return USER
        return LIBRARY if is_library(frame) and library_frame(frame).package not in ("torch", "triton") else None

    def _library_frame(self, frame: FrameType, code: CodeType) -> LibraryFrame:
        line = (code.co_filename, frame.f_lineno)
        if line not in self._library_frames:
            self._library_frames[line] = library_frame(frame)
        return self._library_frames[line]

    def module_name(self, origin: Origin) -> str | None:
        return self._observers.lead.weights.module_names.get(origin.module or 0)
