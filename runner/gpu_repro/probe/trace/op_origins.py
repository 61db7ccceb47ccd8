"""Find where an op comes from: the user's line and the module, or for a backward op those of its forward op."""

import sys
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from .. import torch_compat
from ..context import Context
from ..patching import replace
from ..protocol.settings import Site
from ..steps.threads import Observers

REMEMBERED_NODES = 500_000


class Origin(NamedTuple):
    """The line and the module that an op is attributed to."""

    site: Site | None
    module: int | None  # its id, so that we keep no module alive
    backward: bool = False


class Origins:
    """Tracks the stack of module calls, and the origin of each autograd node."""

    def __init__(self, context: Context, observers: Observers) -> None:
        self._context = context
        self._sites = context.sites
        self._observers = observers
        self._modules: list[int | None] = [None]
        self._by_node: dict[int, Origin] = {}
        self._last_node = -1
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
            self._by_node.setdefault(node, Origin(self._sites.innermost(sys._getframe(1)), self._modules[-1], True))

    def here(self) -> Origin:
        """Return the origin of the op that is running."""
        node = torch_compat.running_node()
        if node is None:
            return Origin(self._sites.innermost(sys._getframe(1)), self._modules[-1])
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_name != torch_compat.BACKWARD_ENTRY_FUNCTION:
            if self._sites[frame.f_code.co_filename] is not None:  # the user wrote this backward pass
                return Origin(self._sites.innermost(frame), self._modules[-1], True)
            frame = frame.f_back
        number = torch_compat.node_number(node)
        if type(node).__name__ == torch_compat.VIEW_UPDATE_NODE_CLASS:  # it wraps the node made just before it
            number -= 1
        return self._by_node.get(number, Origin(None, None, True))

    def module_name(self, origin: Origin) -> str | None:
        return self._observers.lead.weights.module_names.get(origin.module or 0)
