"""What the probe sees of CUDA streams. Without a GPU, the script plays the part of torch's CUDA back end."""

import pytest

from gpu_repro.probe.protocol.events import OpDiffered, StreamCreated, StreamRace, TracerFailed
from probing import DEVICES, printed, script, sound

SIMULATED = """
    import contextlib, itertools, sys, threading
    from torch.cuda import _gpu_trace as gpu
    handles, local, base = itertools.count(1), threading.local(), torch.cuda.Stream.__base__

    def new(cls, stream_id=None, **_):
        stream = object.__new__(cls)
        stream.cuda_stream = next(handles) if stream_id is None else stream_id
        return stream

    def handle():
        return getattr(local, "handle", 0)

    @contextlib.contextmanager
    def on_stream(stream):
        before, local.handle = handle(), stream.cuda_stream
        yield
        local.handle = before

    def wait_stream(stream, other):
        event = next(handles)
        gpu.EventRecordCallbacks.fire_callbacks(event, other.cuda_stream)
        gpu.EventWaitCallbacks.fire_callbacks(event, stream.cuda_stream)
        gpu.EventDeletionCallbacks.fire_callbacks(event)

    base.__new__, base.__init__ = staticmethod(new), lambda *_, **__: None
    torch.backends.cuda.is_built = lambda: True
    torch.cuda.stream, torch.cuda.current_stream = on_stream, lambda: torch.cuda.Stream(stream_id=handle())
    torch.cuda.Stream.wait_stream, torch.Tensor.record_stream = wait_stream, lambda *_: None
    torch.cuda.Stream.synchronize = lambda self: gpu.StreamSynchronizationCallbacks.fire_callbacks(self.cuda_stream)
    torch.cuda.synchronize = lambda *_: gpu.DeviceSynchronizationCallbacks.fire_callbacks()
    torch.Tensor.pin_memory = lambda tensor: tensor
    if races := sys.modules.get("_gpu_repro_probe.trace.stream_races"):
        kept = []  # nothing reports that memory is freed, so no address may be used again
        races.stream_of, races.current_streams = lambda tensor: kept.append(tensor.untyped_storage()) or handle(), (
            lambda: [handle()]
        )
"""
MODEL = """
    import threading
    model = nn.Sequential(nn.Linear(4096, 256), nn.ReLU(), nn.Linear(256, 1)).to(DEVICE)
    host = torch.randn(2, 4096 if DEVICE == "cuda" else 4, 4096).pin_memory()
    buffers = torch.zeros_like(host, device=DEVICE)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)

    def train_on(batch):
        model(batch).square().mean().backward()

    def fetch(into):
        with torch.cuda.stream(side):
            into.copy_(host[step % 2], non_blocking=True)

    def in_thread(function, *args):
        thread = threading.Thread(target=function, args=args)
        thread.start(), thread.join()
"""
RACES = {
    "no wait": "fetch(buffers[0]), train_on(buffers[0])",
    "a slice": "fetch(buffers[0]), train_on(buffers[0, 2:])",
    "another thread": "in_thread(fetch, buffers[0]), train_on(buffers[0])",
    "overwritten too early": "fetch(buffers[0]), main.wait_stream(side), train_on(buffers[0])",
}
PROPER = """
    for step in range(4):
        with torch.cuda.stream(side):
            batch = host[0].to(DEVICE, non_blocking=True, copy=True)
        main.wait_stream(side)
        batch.record_stream(main)
        train_on(batch)
    for step in range(4):  # one half of a buffer is filled while the other is read
        side.wait_stream(main), main.wait_stream(side)
        fetch(buffers[step % 2]), train_on(buffers[1 - step % 2])
    for step in range(4):
        torch.cuda.synchronize()
        in_thread(fetch, buffers[0]), side.synchronize(), train_on(buffers[0])
"""
PROPER_ON_A_GPU = """
    for step in range(4):
        with torch.cuda.stream(side):
            batch = host[0].to(DEVICE)  # this copy blocks
        train_on(batch)
        torch.cuda.synchronize()
    for step in range(4):
        side.wait_stream(main), fetch(buffers[0])
        event = side.record_event()
        while not event.query():
            pass
        train_on(buffers[0])
"""


def with_streams(body, device):
    return script(SIMULATED * (device == "cpu") + MODEL + body, device)


@pytest.mark.parametrize("device", DEVICES)
def test_an_ordinary_run_records_the_scripts_streams_and_not_torchs(project, device):
    body = """
    exec("torch.cuda.Stream()", {"torch": torch, "__name__": "torch.distributed.fsdp"})
    for step in range(3):
        train_on(buffers[0]), torch.cuda.Stream(priority=-1)
    print("modes", torch._C._len_torch_dispatch_stack(), type(side).__name__)
    """
    result = project.run(with_streams(body, device))
    sound(result)
    lines = [project.line_of("main, side = "), project.line_of("priority=-1")]
    assert [event.site.line for event in result.events(StreamCreated)] == lines
    assert printed(result, "modes") == ["0 Stream"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("step", RACES.values(), ids=RACES)
def test_a_missing_wait_is_recorded_once_with_both_lines_and_no_op_is_blamed(project, device, step):
    body = f"    for step in range(4):\n        {step}\n"
    result = project.run(with_streams(body, device), check_streams=True, replay_ops=True)
    assert sound(result).step_count == 4
    (race,) = result.events(StreamRace)
    accesses = {(race.site.line, race.writes), (race.earlier_site.line, race.earlier_writes)}
    assert accesses == {(project.line_of("into.copy_"), True), (project.line_of("model(batch)"), False)}
    assert result.events(OpDiffered) == result.events(TracerFailed) == []


@pytest.mark.parametrize("device", DEVICES)
def test_prefetchers_that_wait_have_no_race(project, device):
    result = project.run(with_streams(PROPER + PROPER_ON_A_GPU * (device == "cuda"), device), check_streams=True)
    assert sound(result).step_count >= 12
    assert result.events(StreamRace) == result.events(TracerFailed) == []


def test_an_op_whose_input_changes_during_the_replay_is_not_blamed(project):
    body = """
    library, shared, calls = torch.library.Library("planted", "DEF"), torch.zeros(4), []
    library.define("overtaken(Tensor x) -> Tensor"), library.define("racy(Tensor x) -> Tensor")
    library.impl("overtaken", lambda x: (x.clone(), shared.add_(1))[0], "CPU")
    library.impl("racy", lambda x: calls.append(None) or x + len(calls), "CPU")
    for step in range(2):
        torch.ops.planted.overtaken(shared), torch.ops.planted.racy(shared), train_on(buffers[0])
    """
    result = project.run(with_streams(body, "cpu"), replay_ops=True)
    sound(result)
    assert [event.op for event in result.events(OpDiffered)] == ["planted::racy"]
