"""Install each tracer in turn in this process, since importing the cases takes longer than running them.

A *group* is a function that yields `(label, case)`, and a *case* is a function that returns tensors.
"""

import contextlib
import functools
import hashlib
import itertools
import random
import tempfile
from collections import Counter

import numpy as np
import torch
from torch.utils import _pytree as pytree

from gpu_repro.probe import torch_compat, trace
from gpu_repro.probe.context import Context
from gpu_repro.probe.no_tracing import without_tracing
from gpu_repro.probe.protocol.events import OpDiffered, TracerFailed
from gpu_repro.probe.protocol.settings import EVERYWHERE, REFUSAL, Instruments, Intervention, ProbeSettings
from gpu_repro.probe.steps.threads import Observers
from gpu_repro.probe.trace import op_hashes, replay_schedule
from gpu_repro.probe.user_code import Sites

TRACERS = {
    "replay in the mode": (Intervention(permit_refused=True), Instruments(replay_ops=True)),
    "hashes": (Intervention(), Instruments(hash_ops=True)),
    "fills": (Intervention(fills={EVERYWHERE: 1}), Instruments()),
    "replay by the interceptor": (Intervention(), Instruments(replay_ops=True)),  # last, as its kernels stay
}
# Their results vary in strict mode, and two untraced runs may agree by chance.
VARYING = {"linalg.lstsq", "linalg.lstsq.grad_oriented"}


class Record:
    """Keeps a tracer's events in memory. It stays next to the focus step, so every call is replayed."""

    steps, broken = 1, False

    def __init__(self):
        self.events = []
        self.event = self.events.append

    def write(self, *lines):
        pass

    def safely(self, function):
        return function


@contextlib.contextmanager
def traced(intervention, instruments, folder):
    settings = ProbeSettings(project=folder, scratch=folder, intervention=intervention, instruments=instruments)
    context = Context(settings, Record(), Sites([folder]), None)
    trace.install(context, Observers(context))
    yield context
    for callback in context.before_exit:
        callback()
    if torch_compat.dispatch_mode_count():
        torch._C._pop_torch_dispatch_stack(None)


def generators():
    return [torch.default_generator, *torch.cuda.default_generators]


def digest(data):
    return hashlib.sha1(data.numpy()).hexdigest()[:12]


def describe(value):
    """All that a script can see of a value, with a tensor's bits as a hash."""
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, int | float | complex | None) else type(value).__name__
    if value.is_nested:
        return [describe(part) for part in value.unbind()]
    strides = value.stride() if value.layout is torch.strided else value.layout
    dense = value.detach().to_dense().resolve_conj().resolve_neg().cpu()
    data = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).reshape(-1).view(torch.uint8)
    return f"{value.dtype} {tuple(value.shape)} {strides} {value.requires_grad} {digest(data)}"


def outcome_of(case):
    """The case's results or its error, and the state in which it leaves the RNGs."""
    for generator in generators():
        generator.manual_seed(0)
    try:
        results = pytree.tree_leaves(case())
    except Exception as error:
        return ["raised", type(error).__name__, str(error).partition("\n")[0]]
    return without_tracing(lambda: [*map(describe, results), *(digest(one.get_state()) for one in generators())])


def outcomes_of(name, group):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    for label, case in group():
        yield f"{name} {label}", outcome_of(case)


def all_outcomes(groups):
    return {key: outcome for item in groups.items() for key, outcome in outcomes_of(*item)}


class EmptyMode(torch_compat.DispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


def first_difference(outcome, expected):
    return next(f"{a} instead of {b}" for a, b in itertools.zip_longest(outcome, expected) if a != b)


def sweep(groups):
    """Return counts, and a list of the cases in which a tracer changed a result, failed, or blamed an op.

    Under any dispatch mode, torch takes another formula for a few ops, such as the gradient of `prod`. A result that
    is the same under a mode that does nothing is counted, and is no fault.
    """
    op_hashes.MAX_OPS = 1 << 60
    replay_schedule.FEWEST_BACKWARD_RUNS = 3
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # it would hide scratch space that is taken for output
    expected, again = all_outcomes(groups), all_outcomes(groups)
    varying = {key.split()[0] for key in expected if again[key] != expected[key]} | (VARYING & set(groups))
    refused = {key for key, outcome in expected.items() if outcome[0] == "raised" and REFUSAL in outcome[2]}
    faults, compared, changed_by_torch = [], Counter(), set()

    @functools.cache
    def in_empty_mode(name):
        with EmptyMode():
            return all_outcomes({name: groups[name]})

    for tracer, (intervention, instruments) in TRACERS.items():
        changed = []
        with tempfile.TemporaryDirectory() as folder, traced(intervention, instruments, folder) as context:
            is_mode, events = torch_compat.dispatch_mode_count(), context.record.events
            for name, group in groups.items():
                for key, outcome in outcomes_of(name, group):
                    for callback in context.after_step:
                        without_tracing(callback)
                    comparable = name not in varying and not (key in refused and intervention.permit_refused)
                    compared[tracer] += comparable
                    if comparable and outcome != expected[key]:
                        changed.append((name, key, outcome))
                    wrong = (TracerFailed, OpDiffered) if comparable else TracerFailed
                    faults += [f"{tracer}: {key}: {event}" for event in events if isinstance(event, wrong)]
                    events.clear()
        for name, key, outcome in changed:
            if is_mode and outcome == in_empty_mode(name)[key]:
                changed_by_torch.add(key)
            else:
                faults.append(f"{tracer}: {key}: {first_difference(outcome, expected[key])}")
    return {
        "groups": len(groups),
        "cases": len(expected),
        "compared": compared,
        "refused": len(refused),
        "raise untraced too": sum(outcome[0] == "raised" for outcome in expected.values()),
        "vary untraced too": sorted(varying),
        "changed by any dispatch mode": Counter(key.split()[0] for key in sorted(changed_by_torch)),
        "faults": faults,
    }
