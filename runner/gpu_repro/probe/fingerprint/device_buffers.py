"""GPU buffers into which kernels write their results, so that those of many steps are fetched in one copy."""

import ctypes

import torch

from ..torch_compat import raw_stream

SLOTS = 1 << 14


class DeviceBuffer:
    """Zeroed 64-bit slots that belong to one stream. It is filled, sent to the CPU once, and then read."""

    def __init__(self, device: int, slots: int) -> None:
        self.stream = torch.cuda.current_stream(device)
        with torch.inference_mode(False):
            self.numbers = torch.zeros(slots, dtype=torch.int64, device=device)
            self.floats = self.numbers.view(torch.float64)
        self.size, self.used = slots, 0
        self.sent: torch.cuda.Event | None = None
        self._copy: torch.Tensor | None = None
        self._bytes = b""

    def send(self) -> torch.cuda.Event:
        """Start the copy to the CPU, unless it has been started, and return the event that marks its end."""
        if self.sent is None:
            with torch.cuda.stream(self.stream):
                self._copy = self.numbers.to("cpu", non_blocking=True)
            self.sent = self.stream.record_event()
        return self.sent

    def read(self, start: int, count: int) -> bytes:
        """Return the bytes of `count` slots. It waits for the GPU if the copy has not arrived."""
        if not self._bytes:
            self.send().synchronize()
            assert self._copy is not None
            self._bytes = ctypes.string_at(self._copy.data_ptr(), 8 * self.used)
        return self._bytes[8 * start : 8 * (start + count)]


class DeviceBuffers:
    """Hands out slots, from one open buffer for each device and stream."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, int], DeviceBuffer] = {}
        self._full: list[DeviceBuffer] = []

    def reserve(self, device: int, count: int) -> tuple[DeviceBuffer, int]:
        """Reserve slots for work on the device's current stream. Returns their buffer and the first one's index."""
        key = (device, raw_stream(device))
        buffer = self._open.get(key)
        if buffer is None or buffer.sent is not None or buffer.used + count > buffer.size:
            self._full += [buffer] if buffer else []
            buffer = self._open[key] = DeviceBuffer(device, max(SLOTS, count))
        buffer.used += count
        return buffer, buffer.used - count

    def send(self) -> list[torch.cuda.Event]:
        """Start fetching all that has been written. It can be read without waiting once the events are done."""
        events = [buffer.send() for buffer in (*self._full, *self._open.values())]
        self._full, self._open = [], {}
        return events
