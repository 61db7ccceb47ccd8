"""Collect the facts that explain a workload's timing: its precision, its inputs and its memory."""

import sys
from typing import Any

import torch

from .. import torch_compat
from ..fingerprint.tensors import dense_pieces
from ..protocol.record import WorkloadFacts
from .weights import state_of

PRECISIONS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)  # the first in use names the workload's
INSPECTED_CALLS = 3  # only the first, because each inspection waits for the GPU
LIBRARIES = ("flash_attn", "transformer_engine")  # whose determinism has a variable of its own


class Workload:
    """Inspects the first model calls and the first autograd graph, and sums them up at exit."""

    def __init__(self) -> None:
        self.inspections_left = INSPECTED_CALLS
        self.wants_graph = True
        self._dtypes: set[torch.dtype] = set()
        self._constant: list[bool] = []

    def inspect_call(self, module: torch.nn.Module, data: list[torch.Tensor]) -> None:
        """Collect the dtypes of a model call, and whether its inputs are constant."""
        self.inspections_left -= 1
        self._dtypes.update(parameter.dtype for parameter in state_of(module, "_parameters"))
        self._dtypes.update(torch.get_autocast_dtype(d) for d in ("cuda", "cpu") if torch.is_autocast_enabled(d))
        # A mask may well be constant, so a batch counts as constant only if all its tensors are.
        parts = [
            part for tensor in data if tensor.dim() > 1 for part in dense_pieces(tensor) if part.element_size() > 1
        ]
        comparable = [part for part in parts if part.numel() > 1 and part.dtype.is_signed]
        if comparable:
            self._constant.append(all(torch.equal(*torch.aminmax(part)) for part in comparable))

    def inspect_graph(self, nodes: list[Any]) -> None:
        """Collect the dtypes in an autograd graph. They show an autocast inside the model, such as Accelerate's."""
        self.wants_graph = False
        for node in nodes:
            self._dtypes.update(entry.dtype for entry in getattr(node, torch_compat.NODE_INPUTS_ATTRIBUTE, ()))

    def facts(self, gpu: int | None, tf32: bool) -> WorkloadFacts:
        """Sum up what was seen, with the GPU's properties if one was used."""
        used = [dtype for dtype in PRECISIONS if dtype in self._dtypes]
        precision = str(used[0]).removeprefix("torch.") if used else None
        facts = WorkloadFacts(
            precision="tf32" if precision == "float32" and tf32 and gpu is not None else precision,
            constant_inputs=bool(self._constant) and all(self._constant),
            libraries=tuple(name for name in LIBRARIES if name in sys.modules),
        )
        if gpu is not None:
            properties = torch.cuda.get_device_properties(gpu)
            facts.uuid = str(getattr(properties, "uuid", ""))
            facts.capability = (properties.major, properties.minor)
            facts.architectures = tuple(torch.cuda.get_arch_list())
            facts.peak_memory = torch.cuda.max_memory_allocated(gpu)
        return facts


def graph_of(roots: list[torch.Tensor]) -> list[Any]:
    """Return the autograd nodes behind `roots`, in the order of the forward pass."""
    seen: dict[Any, None] = {}
    stack = [root.grad_fn for root in roots]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen[node] = None
            stack.extend(child for child, _ in node.next_functions)
    return list(seen)[::-1]
