"""Know the CUDA streams that the script has made, and tell the probe's waits for the GPU from the script's."""

import os
import sys
import threading
from typing import Any

import torch

from ..context import Context
from ..patching import replace
from ..protocol.events import StreamCreated
from ..protocol.settings import Site
from ..user_code import calling_modules
from .op_facts import Handler


class _OwnWait(threading.local):
    active = False


own_wait = _OwnWait()


def wait_for_gpu(device: int) -> None:
    """Wait for all streams of a GPU. The search for races ignores this wait, since the script does not have it."""
    own_wait.active = True
    try:
        torch.cuda.synchronize(device)
    finally:
        own_wait.active = False


def waiting_for_gpu(run: Handler) -> Handler:
    """Return an op handler that lets no op begin while another stream is still at work."""

    def handle(op: Any, args: Any, kwargs: Any) -> Any:
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            wait_for_gpu(torch.cuda.current_device())
        return run(op, args, kwargs)

    return handle


class ScriptStreams:
    """Records each line at which the script, or a library other than torch, makes a `torch.cuda.Stream`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._sites: set[Site | None] = set()
        self.handles: set[int] = set()
        os.register_at_fork(after_in_child=self.handles.clear)  # a forked child cannot use them
        original, notice = torch.cuda.Stream.__new__, context.record.safely(self._notice)

        def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            stream = original(cls, *args, **kwargs)
            if "stream_id" not in kwargs:  # else it stands for an existing stream, as in `current_stream`
                notice(stream)
            return stream

        replace(torch.cuda.Stream, "__new__", new)

    def _notice(self, stream: torch.cuda.Stream) -> None:
        maker = next((name for name in calling_modules() if name != torch.cuda.Stream.__module__), "")
        if maker.partition(".")[0] == "torch":
            return
        self.handles.add(stream.cuda_stream)
        sites = self._context.sites
        if (site := sites.here()) not in self._sites:
            self._sites.add(site)
            self._context.record.event(StreamCreated(site=site, frame=sites.library(sys._getframe(), ("torch",))))
