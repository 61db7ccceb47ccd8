"""Trace a call in Inductor's generated code back to the op and the line that it was compiled from.

While Inductor writes a module, we put a numbered comment above each kernel call. A frame of that module then leads to
the comment above its line. Inductor's own line map would not do: it keeps only the last op of a fused kernel, and is
lost when a graph is partitioned.

Cached graphs have no such comments, so they are not used. The caches of compiled kernels and of autotuning still are.
"""

import re
import sys
from types import FrameType
from typing import Any, NamedTuple

from .. import torch_compat
from ..context import Context
from ..patching import Function
from ..protocol.settings import LibraryFrame, Site
from ..user_code import INSTALLED
from .failures import Failures
from .op_facts import FACTS

COMMENT = "gpu-repro source"
NUMBERED_COMMENT = re.compile(rf"\s*# {COMMENT} (\d+)$")
STACK_ENTRY = re.compile(r'File "(.+)", line (\d+), in (.+)')


class CompiledSource(NamedTuple):
    """What a kernel was compiled from. Each part is None if the graph does not say."""

    op: str | None = None
    site: Site | None = None
    frame: LibraryFrame | None = None


_sources = [CompiledSource()]  # by the number in the comment


class CompiledSources:
    """Marks the code that Inductor generates, and reads the marks."""

    def __init__(self, context: Context, failures: Failures) -> None:
        self._sites = context.sites
        self._failures = failures
        self._by_file: dict[str, list[int]] = {}  # for each line, an index into the sources
        self._current = 0
        context.patch(*torch_compat.CHECK_GRAPH_CACHEABLE, _refuse_graph_cache)
        context.patch(*torch_compat.BEGIN_SCHEDULER_NODE, self._before_node)
        context.patch(*torch_compat.WRITE_CPU_KERNEL, self._around_cpu_kernel)

    def at(self, frame: FrameType) -> CompiledSource:
        """Return the source of the line that a frame of a generated module is running."""
        path = frame.f_code.co_filename
        if path not in self._by_file:
            numbers = [0]
            with open(path, encoding="utf-8") as file:
                for line in file:
                    numbers.append(int(found[1]) if (found := NUMBERED_COMMENT.match(line)) else numbers[-1])
            self._by_file[path] = numbers
        return _sources[self._by_file[path][frame.f_lineno]]

    def _before_node(self, original: Function, scheduler: object, node: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, node, *args, **kwargs)
        self._current = self._mark(lambda: [node])

    def _around_cpu_kernel(self, original: Function, backend: Any, *args: Any, **kwargs: Any) -> None:
        """Mark a CPU kernel. It joins several nodes, and its call is written only after the next node has begun."""
        number = self._mark(lambda: backend.kernel_group.scheduled_nodes)
        original(backend, *args, **kwargs)
        if number:
            _write_comment(self._current)

    def _mark(self, get_nodes: Function) -> int:
        """Write the comment for a kernel made of these scheduler nodes. Returns its number, or 0 if there is none."""
        try:
            if not (nodes := get_nodes()):
                return 0
            _sources.append(self._source_of(_most_likely_to_vary(nodes)))
            _write_comment(len(_sources) - 1)
        except Exception as error:
            self._failures.add("torch.compile", error)
            return 0
        return len(_sources) - 1

    def _source_of(self, node: Any) -> CompiledSource:
        """Read an FX node's op and stack trace. In a backward graph, the trace is that of the forward op."""
        if node is None:
            return CompiledSource()
        op = node.meta.get("original_aten") or node.target
        name = FACTS[op].name if isinstance(op, torch_compat.OpOverload) else None
        frame = None
        for path, line, function in reversed(STACK_ENTRY.findall(node.stack_trace or "")):
            if (file := self._sites[path]) is not None:
                return CompiledSource(name, Site(file, int(line)), frame)
            _, installed, file = path.rpartition(INSTALLED)
            package = file.partition("/")[0].removesuffix(".py")
            if frame is None and installed and package not in ("torch", "gpu_repro"):
                frame = LibraryFrame(package, file, int(line), function)
        return CompiledSource(name, None, frame)


def _refuse_graph_cache(original: Function, *args: Any, **kwargs: Any) -> None:
    raise torch_compat.graph_cache_bypass("gpu-repro needs the graph's stack traces")


def _write_comment(number: int) -> None:
    code = sys.modules[torch_compat.INDUCTOR_STATE].V.graph.wrapper_code
    code.writeline(f"{code.comment} {COMMENT} {number}")


def _most_likely_to_vary(nodes: list[Any]) -> Any:
    """Return the FX node to name for a fused kernel: an atomic addition, else a scatter, else a reduction or the like.

    Of the FX nodes that went into one buffer, the last in the graph made it, and the others were inlined.
    """
    best, best_rank = None, (False, False, False)
    for buffer in (part.node for node in nodes for part in node.get_nodes() if part.node is not None):
        if origins := [origin for origin in buffer.origins if origin.op == "call_function"]:
            maker, body = max(origins), getattr(buffer, "data", None)
            mode = getattr(body, "scatter_mode", False)
            rank = (mode == "atomic_add", mode is not False, FACTS[maker.target].may_vary)
            if rank >= best_rank:
                best, best_rank = maker, rank
    return best
