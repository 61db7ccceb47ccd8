"""Record the ops that use one tensor from two CUDA streams with no wait between them.

It goes by the waits that the script asks for and not by timing, so it finds a race whichever stream comes first.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import has_memory
from ..no_tracing import without_tracing
from ..patching import Function, around
from ..protocol.events import StreamRace
from ..steps.threads import Observers
from .failures import Failures
from .op_facts import FACTS, Handler, is_plain
from .op_origins import Origin, Origins
from .script_streams import ScriptStreams, own_wait
from .stream_accesses import Access, Region, StreamAccesses


def current_streams() -> list[int]:
    return [torch_compat.raw_stream(gpu) for gpu in range(torch.cuda.device_count())]


def stream_of(tensor: torch.Tensor) -> int | None:
    """Return the stream on which an op would now use this tensor, or None if it is not on a GPU."""
    return torch_compat.raw_stream(tensor.get_device()) if tensor.is_cuda else None


class StreamChecker:
    """Checks each op's tensors against their earlier uses, once the script has made a stream.

    One of the two streams must be the script's: between its own streams, as in DDP and FSDP, torch does the waiting.
    """

    def __init__(
        self, context: Context, observers: Observers, origins: Origins, failures: Failures, streams: ScriptStreams
    ) -> None:
        self._record = context.record
        self._observers = observers
        self._origins = origins
        self._failures = failures
        self._streams = streams.handles
        self._lock = threading.RLock()  # a tensor may be freed, and call back, while we hold it
        self._reported: set[object] = set()
        waits = torch_compat.new_stream_waits()
        self._accesses = StreamAccesses(waits)
        self._follow_waits(waits)

    def _follow_waits(self, waits: Any) -> None:
        """Pass on what torch reports of events, waits and memory. A query that returns True is as good as a wait."""
        event_done = self._callback(waits.all_streams_wait_for_event, is_wait=True)
        stream_done = self._callback(waits.all_streams_wait_for_stream, is_wait=True)
        torch_compat.trace_gpu(
            event_deletion=self._callback(waits.delete_event),
            event_record=self._callback(waits.record_state),
            event_wait=self._callback(lambda event, stream: waits.stream_wait_for_event(stream, event)),
            event_synchronization=event_done,
            stream_synchronization=stream_done,
            device_synchronization=self._callback(waits.sync_all_streams, is_wait=True),
            memory_allocation=self._callback(self._accesses.forget),
            memory_deallocation=self._callback(self._accesses.forget),
        )

        def query(original: Function, asked: Any, *args: Any, **kwargs: Any) -> Any:
            if done := original(asked, *args, **kwargs):
                if isinstance(asked, torch.cuda.Event):
                    event_done(asked.cuda_event)
                else:
                    stream_done(asked.cuda_stream)
            return done

        around(torch.cuda.Event, "query", query)
        around(torch.cuda.Stream, "query", query)

    def _callback(self, function: Function, is_wait: bool = False) -> Callable[..., None]:
        """Wrap `function` for any thread to call. The probe's own waits are left out, as they would hide races."""

        def callback(*handles: int) -> None:
            observer = self._observers.local.observer
            if not (is_wait and (own_wait.active or (observer is not None and observer.busy))):
                with self._lock:
                    function(*handles)

        return self._record.safely(callback)

    def around(self, run: Handler) -> Handler:
        """Return an op handler that checks each op, and runs it through `run`."""

        def handler(op: Any, args: Any, kwargs: Any) -> Any:
            facts = FACTS[op]
            if not (facts.computes and self._is_active()):
                return run(op, args, kwargs)
            try:
                reads = facts.read(args, kwargs)
                written = facts.written(args, kwargs)
                origin = self._origins.here()
                launch = without_tracing(self._before, facts.name, origin, reads, written)
            except Exception as error:
                self._failures.add(facts.name, error)
                return run(op, args, kwargs)
            result = run(op, args, kwargs)
            try:
                # Under the number from before the op, so that a wait inside it counts, as in a blocking copy.
                without_tracing(self._check, facts.name, origin, launch, facts.outputs(result, args, kwargs), True)
            except Exception as error:
                self._failures.add(facts.name, error)
            return result

        return handler

    def before_kernel(self, name: str, origin: Origin, tensors: list[torch.Tensor]) -> None:
        """Check a Triton kernel. We cannot tell which of its tensors it writes, so all count as read."""
        if self._is_active():
            self._before(name, origin, tensors, [])

    def _is_active(self) -> bool:
        return bool(self._streams) and self._observers.lead.captured is None

    def _before(self, op: str, origin: Origin, reads: list[torch.Tensor], written: list[torch.Tensor]) -> int:
        """Number an op, check its arguments, and return the number."""
        streams = current_streams()  # of every GPU, since its output may be on any
        with self._lock:
            launch = self._accesses.launch(streams)
        self._check(op, origin, launch, written, True)
        self._check(op, origin, launch, reads, False)
        return launch

    def _check(self, op: str, origin: Origin, launch: int, tensors: list[torch.Tensor], writes: bool) -> None:
        for tensor in tensors:
            if is_plain(tensor) and (stream := stream_of(tensor)) is not None and has_memory(tensor):
                region, access = Region.of(tensor), Access(op, origin, writes, stream, launch)
                with self._lock:
                    for earlier in self._accesses.add(region, access):
                        self._report(earlier, access)

    def _report(self, earlier: Access, later: Access) -> None:
        """Record a race, once for each pair of lines."""
        lines = frozenset((access.origin.site, access.origin.frame) for access in (earlier, later))
        if lines not in self._reported and not self._streams.isdisjoint((earlier.stream, later.stream)):
            self._reported.add(lines)
            self._record.event(
                StreamRace(
                    later.op,
                    later.writes,
                    earlier.op,
                    earlier.writes,
                    earlier.origin.site,
                    site=later.origin.site,
                    frame=later.origin.frame,
                )
            )
