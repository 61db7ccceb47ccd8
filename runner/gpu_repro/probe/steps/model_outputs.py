"""Record the outputs of evaluations, and leave out those of training, which the loss stands for."""

from types import FrameType
from typing import NamedTuple

import torch

from ..protocol.record import Tensors
from ..protocol.settings import StepUnit
from .call_sites import CallSite, call_site
from .record_queue import RecordQueue


class Call(NamedTuple):
    """How a model is being called."""

    site: CallSite
    training_mode: bool  # `module.training`
    with_gradients: bool
    trains: bool  # an earlier call like it has led to a backward pass


class ModelOutputs:
    """Hashes what models return.

    An evaluation with gradients on looks like training until no backward pass follows. So the output of such a call is
    hashed, and dropped again if a gradient reaches it. Later calls from that place then cost nothing.
    """

    def __init__(self, queue: RecordQueue) -> None:
        self._queue = queue
        self._training: set[tuple[CallSite, bool]] = set()

    def call_from(self, frame: FrameType, training_mode: bool, in_cuda_graph: bool) -> Call:
        """Describe the call that `frame` is making. In a CUDA graph, which runs no hooks, gradients mean training."""
        site, with_gradients = call_site(frame), torch.is_grad_enabled()
        trains = with_gradients and (in_cuda_graph or (site, training_mode) in self._training)
        return Call(site, training_mode, with_gradients, trains)

    def record(self, model: str, outputs: list[torch.Tensor], call: Call, has_trained: bool) -> None:
        """Queue the digest of a call's outputs, unless it is known to be part of training."""
        tags = {"model": model, "discarded": call.site.discards}
        nodes = [output.grad_fn for output in outputs if output.grad_fn is not None]
        if not has_trained:
            self._queue.add_unnamed(Tensors.OUTPUT, outputs, None, only=StepUnit.FORWARD if nodes else None, **tags)
        elif not call.trains:
            reached = []

            def on_gradient(_: object) -> None:
                reached.append(True)
                self._training.add((call.site, call.training_mode))

            for node in nodes:
                node.register_prehook(on_gradient)
            self._queue.add_unnamed(Tensors.OUTPUT, outputs, (lambda: bool(reached)) if nodes else None, **tags)
