"""Properties of the record reader: it gives back what was written, and damage never gets past it."""

import json
import math
from array import array
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_repro.compare.divergence import compare
from gpu_repro.plan.runs import Case, Run
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.manifest import Exit, Manifest
from gpu_repro.recording.run_folder import Recording

NAMES = ["weight", "bias"]
RUN = Run(Case(1, "default", {}), "as-written", 1, "run", Intervention(), None)
REQUEST = SimpleNamespace(spec=SimpleNamespace(ignore=()))
OP = ["aten::mm", ["train.py", 3], "model", False, 0, [[1, [2], "float32", [4]]], []]

some = settings(max_examples=40)
words = st.integers(0, 2**32 - 1)
trainings = st.lists(st.tuples(st.floats(allow_nan=False), st.tuples(words, words)), min_size=1, max_size=5)
WRONG_VALUES = [None, True, -1, 2**70, 1.5, math.inf, "", "x", [], [[]], [None, None], {}, {"t": {}}]


class Written(NamedTuple):
    lines: list
    tensors: bytes

    @property
    def text(self):
        return "".join(json.dumps(line) + "\n" for line in self.lines).encode()


def record_of(training):
    """As the probe writes it, from each step's loss and the fingerprints of its weights."""
    tensors = array("I")

    def named(kind, fingerprints):
        line = {"t": kind, "digest": str(fingerprints), "names": 0, "at": 4 * len(tensors)}
        tensors.extend(fingerprints)
        return line

    lines = [
        {"t": "process", "version": 1, "started": 1.0},
        {"t": "note", "kind": "torch", "site": ["train.py", 1], "what": "", "value": "2", "step": 1, "detail": {}},
        {"t": "names", "id": 0, "names": NAMES},
        named("initial", (0, 0)),
        {"t": "versions", "versions": {"device": "CPU"}},
        {"t": "ops", "ops": [OP]},
    ]
    for number, (loss, weights) in enumerate(training):
        lines += [
            {"t": "loader", "digest": f"rows {number}", "rows": 8, "wait": 0.5},
            {"t": "loss", "value": loss, "digest": loss.hex()},
            named("weights", weights),
            {"t": "step", "unit": "optimizer", "clock": 2.0 + number, "log": number, "ms": None},
        ]
    lines += [named("final", training[-1][1]), {"t": "end", "stopped": False}]
    return Written(lines, tensors.tobytes())


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    root = tmp_path_factory.mktemp("records")

    def read(text, tensors, name="one"):
        (root / name).mkdir(exist_ok=True)
        (root / name / "1-1.jsonl").write_bytes(text)
        (root / name / "1-1.bin").write_bytes(tensors)
        return Recording.of(Manifest(run=RUN, request=REQUEST, folder=name, exit=Exit(0)), root / name)

    return read


def use(result, whole):
    """All that later stages do with a record that the reader let through."""
    if result.failure is None:
        (process,) = result.trainers
        for entry in (entry for step in process.steps() for entry in step.entries):
            assert set(process.fingerprints(entry)) == set(entry.names)
        assert len(list(process.ops())) <= 1
        assert len(process.series.loss) == process.step_count
        compare(result, whole)


@some
@given(trainings)
def test_a_record_gives_back_what_was_written(read, training):
    record = record_of(training)
    result = read(record.text, record.tensors)
    assert result.failure is None
    (process,) = result.trainers
    assert list(process.series.loss) == [loss for loss, _ in training]
    weights = [entry for step in process.steps() for entry in step.entries if entry.kind == "weights"]
    assert [tuple(process.fingerprints(entry).values()) for entry in weights] == [found for _, found in training]


@some
@given(trainings, trainings)
def test_two_records_part_at_the_first_step_that_differs(read, start, rest):
    one, other = (record_of([*start, (1.0, (7, bias)), *rest]) for bias in (0, 1))
    result = read(one.text, one.tensors)
    assert compare(result, read(one.text, one.tensors, "other")).first is None
    first = compare(result, read(other.text, other.tensors, "other")).first
    assert (first.step, first.part, first.name) == (len(start) + 1, "weights", "bias")


@some
@given(trainings, st.data())
def test_a_record_that_is_cut_anywhere_is_no_evidence(read, training, data):
    record = record_of(training)
    cut = read(record.text[: data.draw(st.integers(0, len(record.text) - 1))], record.tensors)
    assert cut.failure is not None
    assert list(cut.processes[0].series.loss) == [loss for loss, _ in training[: cut.step_count]]
    assert cut.processes[0].fault is None, "the steps before the cut still count towards a message"
    cut = read(record.text, record.tensors[: data.draw(st.integers(0, len(record.tensors) - 1))])
    assert "damaged" in cut.failure.log


@some
@given(trainings, st.data())
def test_a_hole_in_a_record_is_damage(read, training, data):
    record = record_of(training)
    at = data.draw(st.integers(0, len(record.text) - 1))
    holed = record.text[:at] + bytes(data.draw(st.integers(1, 4096))) + record.text[at:]
    assert "damaged" in read(holed, record.tensors).failure.log


@some
@given(trainings, st.data())
def test_no_stray_bytes_make_a_later_stage_raise(read, training, data):
    record = record_of(training)
    at = data.draw(st.integers(0, len(record.text) - 1))
    stray = data.draw(st.binary(max_size=3) | st.sampled_from([b"-", b".5", b"e999", b"\n", b"[" * 5000]))
    garbled = record.text[:at] + stray + record.text[at + data.draw(st.integers(0, 3)) :]
    use(read(garbled, record.tensors), read(record.text, record.tensors, "other"))


def test_no_field_of_a_wrong_type_or_missing_makes_a_later_stage_raise(read):
    record = record_of([(1.0, (1, 2))])
    whole, refused = read(record.text, record.tensors, "other"), 0
    for number, line in enumerate(record.lines):
        for key in line:
            without = {name: value for name, value in line.items() if name != key}
            for changed in (without, *({**line, key: value} for value in WRONG_VALUES)):
                lines = [*record.lines[:number], changed, *record.lines[number + 1 :]]
                result = read(Written(lines, b"").text, record.tensors)
                refused += result.failure is not None
                use(result, whole)
    assert refused > len(record.lines) * len(WRONG_VALUES), "at least every line whose kind is lost"


def test_a_record_of_another_version_is_no_evidence(read):
    record = record_of([(1.0, (1, 2))])
    assert "has version 99" in read(record.text.replace(b'"version": 1', b'"version": 99'), record.tensors).failure.log


def test_a_step_without_a_loss_is_not_taken_for_a_loss_of_zero(read):
    record = record_of([(3.0, (1, 2)), (2.0, (1, 2)), (1.0, (1, 2))])
    without_second = Written([line for line in record.lines if line.get("value") != 2.0], record.tensors)
    series = read(without_second.text, record.tensors).trainer.series
    assert math.isnan(series.loss[1]) and list(series.losses()) == [3, 1]
