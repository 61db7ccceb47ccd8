"""Where a difference enters, when ranks pass it to each other."""

from types import SimpleNamespace

from gpu_repro.compare.traced_ops import EntryKind, find_entry
from gpu_repro.probe.protocol.record import TracedOp, TracedTensor

WEIGHT, GRADIENT, REDUCED, CLOCK = range(4)


def op(name, inputs, outputs):
    def tensors(values):
        return tuple(TracedTensor(at, [] if value is None else [value], "float32", [1]) for at, value in values.items())

    return TracedOp(name, None, None, False, 0, tensors(inputs), tensors(outputs))


def rank(gradient, reduced, clock=0):
    ops = [
        op("aten::lift_fresh", {CLOCK: clock}, {CLOCK: clock}),
        op("c10d::allreduce_", {CLOCK: None}, {CLOCK: None}),
        op("aten::index_put", {WEIGHT: 0}, {GRADIENT: gradient}),
        op("c10d::reduce_scatter_", {REDUCED: None, GRADIENT: None}, {REDUCED: None}),
        *[op("aten::mul_", {REDUCED: reduced}, {REDUCED: reduced})] * 5,
    ]
    return SimpleNamespace(ops=lambda: ops)


def entry(ours, theirs):
    found = find_entry(SimpleNamespace(trainers=ours), SimpleNamespace(trainers=theirs))
    return found.kind, found.op.name


def test_a_difference_that_only_another_rank_feels_counts_for_the_rank_that_sent_it():
    found = entry([rank(0, 0), rank(0, 0)], [rank(0, 1, clock=1), rank(1, 0, clock=1)])
    assert found == (EntryKind.OUTPUT, "aten::index_put")


def test_a_difference_that_no_rank_sent_enters_where_it_is_first_read():
    assert entry([rank(0, 0), rank(0, 0)], [rank(0, 1), rank(0, 1)]) == (EntryKind.INPUT, "aten::mul_")
