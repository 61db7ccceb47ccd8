"""One process of step_time.py. It reads `WORKLOAD STEPS` lines, and answers each with a measurement."""

import contextlib
import gc
import json
import math
import os
import sys
import time

import torch
import workloads


@contextlib.contextmanager
def debug_mode():
    """Hash every op's tensors with PyTorch's own DebugMode, for comparison with our tracing."""
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


def trace_every_step_in_full():
    """Lift the tracers' limits. They trace less as a run goes on, and we time what they do in its first steps."""
    for module, limit in (("replay_schedule", "FIRST_STEPS"), ("op_hashes", "MAX_OPS")):
        if loaded := sys.modules.get(f"_gpu_repro_probe.trace.{module}"):
            assert hasattr(loaded, limit)
            setattr(loaded, limit, math.inf)


def timed(step, count, around):
    """Return the mean milliseconds of `count` steps, each inside the context manager `around`."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        with around():
            step()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / count * 1e3


def main():
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    around = debug_mode if sys.argv[1] == "DebugMode" else contextlib.nullcontext
    trace_every_step_in_full()
    built, step = None, None
    for line in sys.stdin:
        name, count = line.split()
        if name != built:
            step = None
            gc.collect()
            built, step = name, workloads.build(name)
        if int(count):
            timed(step, 1, around)  # takes back the memory that we gave up after the last turn
        torch.cuda.reset_peak_memory_stats()
        milliseconds = timed(step, int(count), around) if int(count) else None
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.empty_cache()
        print(json.dumps({"ms": milliseconds, "peak": peak}), flush=True)


if __name__ == "__main__":
    main()
