"""One random difference is planted in a generated recording. It is always found, or listed as not compared."""

import copy
import csv
import io
import itertools
import json
import math
from array import array
from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_repro.compare.divergence import Comparison, compare
from gpu_repro.compare.policy import Policy
from gpu_repro.model.metric_kinds import why_no_result
from gpu_repro.plan.runs import Case, Run
from gpu_repro.probe.checkpoints.formats import split_file
from gpu_repro.probe.checkpoints.masks import Masks
from gpu_repro.probe.protocol import record
from gpu_repro.probe.protocol.record import Fingerprint, Tensors
from gpu_repro.probe.protocol.settings import Intervention, StepUnit
from gpu_repro.recording.manifest import Exit, Manifest
from gpu_repro.recording.metrics.readings import find_metrics
from gpu_repro.recording.run_folder import Recording

RUN = Run(Case(1, "default", {}), "as-written", 1, "run", Intervention(), None)
PARAMETERS = ("model.weight", "model.bias")
WEIGHTS = (*PARAMETERS, "model.running_mean", "ema.weight", "unused.weight")
UNUSED = WEIGHTS.index("unused.weight")
KEYS = st.sampled_from(["model", "best", "loss", "ms_ssim", "bbox_mAP_s", "lpips", "train_runtime", "hostname", "é x"])


@dataclass
class Training:
    """What a generated script did. Every list has an item for each step."""

    weights: list  # the fingerprint of each of WEIGHTS
    evaluations: list  # the output of each call
    saves: list  # the object that it saved, or None
    metrics: dict  # a curve for each name
    evaluates_in_a_thread: bool
    saves_in_a_thread: bool
    metric_format: str


def tensors(dtypes):
    values = st.lists(st.integers(0, 1), min_size=2, max_size=6)
    return st.builds(lambda items, dtype: torch.tensor(items).to(dtype), values, st.sampled_from(dtypes))


arrays = st.one_of(
    tensors([torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool, torch.complex64]),
    tensors([torch.float32, torch.int32]).map(torch.Tensor.numpy),
)
leaves = st.one_of(
    arrays,
    st.floats(-1e6, 1e6),
    st.floats(-1e6, 1e6).map(np.float64),
    st.integers(),
    st.booleans(),
    st.none(),
    st.text(max_size=8),
    st.binary(max_size=8),
    st.sets(st.integers(0, 9), max_size=3),
)


def containers(items):
    by_key = st.dictionaries(KEYS, items, min_size=1, max_size=3)
    in_order = st.lists(items, min_size=1, max_size=3)
    namespaces = by_key.map(lambda fields: SimpleNamespace(**fields))
    return by_key | by_key.map(OrderedDict) | namespaces | in_order | in_order.map(tuple)


saved_objects = st.booleans().flatmap(
    lambda plain: containers(arrays if plain else st.recursive(leaves, containers, max_leaves=4))
)


@st.composite
def trainings(draw):
    steps, fresh = draw(st.integers(1, 4)), itertools.count(1000)

    def each_step(strategy):
        return draw(st.lists(strategy, min_size=steps, max_size=steps))

    calls = [*each_step(st.integers(0, 2))[1:], draw(st.integers(1, 3))]
    return Training(
        weights=[[7 if index == UNUSED else next(fresh) for index in range(len(WEIGHTS))] for _ in range(steps)],
        evaluations=[[next(fresh) for _ in range(count)] for count in calls],
        saves=[*each_step(st.none() | saved_objects)[1:], draw(saved_objects)],
        metrics={name: each_step(st.floats(0, 100)) for name in draw(st.lists(KEYS, min_size=1, max_size=3))},
        evaluates_in_a_thread=draw(st.booleans()),
        saves_in_a_thread=draw(st.booleans()),
        metric_format=draw(st.sampled_from(["jsonl", "csv"])),
    )


def write_records(training, folder):
    """Write the records as the probe does."""
    fingerprints = array("I")

    def named(kind, values, names):
        line = Fingerprint(kind, str(values), names, at=4 * len(fingerprints))
        fingerprints.extend(values)
        return line

    start, end = record.ProcessStart(record.RECORD_VERSION, 1.0), record.ProcessEnd(stopped=False)
    main = [start, record.TensorNames(0, WEIGHTS), record.TensorNames(1, PARAMETERS)]
    main.append(named(Tensors.INITIAL, [7] * len(WEIGHTS), 0))
    thread = [start, record.Role(thread=True)]
    for step, weights in enumerate(training.weights, 1):
        main += [
            Fingerprint(Tensors.BATCH, f"batch {step}", model="model"),
            Fingerprint(Tensors.LOSS, f"loss {step}", value=1 / step),
            named(Tensors.GRADIENTS, [step, step], 1),
            named(Tensors.WEIGHTS, weights, 0),
            record.StepEnd(StepUnit.OPTIMIZER, 1.0 + step, 0, None),
        ]
        for output in training.evaluations[step - 1]:
            line = Fingerprint(Tensors.OUTPUT, str(output), shapes="one", model="model")
            if training.evaluates_in_a_thread:
                thread += [line, record.StepEnd(StepUnit.FORWARD, 1.5 + step, 0, None)]
            else:
                main.append(line)
        if (saved := training.saves[step - 1]) is not None:
            main += save_lines(saved, step, training.saves_in_a_thread, folder)
    main.append(named(Tensors.FINAL, training.weights[-1], 0))
    for name, lines in {"1-1": main, "1-2": thread if training.evaluates_in_a_thread else []}.items():
        if lines:
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(line.to_json()) + "\n" for line in [*lines, end]))
    (folder / "1-1.bin").write_bytes(fingerprints.tobytes())


def save_lines(saved, step, in_a_thread, folder):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    parts = split_file(file, "last.pt", Masks(str(folder)), use_checksums=True)
    names, layouts = tuple(part.name for part in parts), tuple(part.layout for part in parts)
    key, digest = hash((names, layouts)) % 2**48, ",".join(part.encoded() for part in parts)
    line = record.Saved("last.pt", 1.5 + step, None if in_a_thread else step, names=key, digest=digest)
    return [record.SavedNames(key, names, layouts), line]


def write_metrics(training, folder):
    rows = [dict(zip(training.metrics, row, strict=True)) for row in zip(*training.metrics.values(), strict=True)]
    rows = [{"step": step, **row} for step, row in enumerate(rows)]
    folder.mkdir()
    path = folder / f"metrics.{training.metric_format}"
    with path.open("w", newline="") as file:
        if training.metric_format == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("recordings"), itertools.count()

    def recorded(training):
        folder = root / str(next(numbers))
        folder.mkdir()
        write_records(training, folder)
        undeclared, unread = find_metrics([write_metrics(training, folder / "project")])
        manifest = Manifest(run=RUN, request=None, folder="", exit=Exit(0), undeclared=undeclared, unread=unread)
        return Recording.of(manifest, folder)

    return recorded


# Each of these changes one thing, and says whether that is certain to be a result.


def plant_in_a_weight(training, draw):
    index, step = draw(st.integers(0, len(WEIGHTS) - 1)), draw(st.integers(0, len(training.weights) - 1))
    for weights in training.weights if index == UNUSED else [training.weights[step]]:
        weights[index] ^= 1 << 31
    # Until it changes again, a model that is never called may only have been set up.
    return index != UNUSED and (step > 0 or WEIGHTS[index] != "ema.weight")


def plant_in_an_evaluation(training, draw):
    outputs = draw(st.sampled_from([outputs for outputs in training.evaluations if outputs]))
    index, how = draw(st.integers(0, len(outputs) - 1)), draw(st.sampled_from(["change", "add", "drop"]))
    outputs[index : index + 1] = {"change": [1], "add": [outputs[index], 1], "drop": []}[how]
    return how == "change"


def plant_in_a_metric(training, draw):
    name = draw(st.sampled_from(sorted(training.metrics)))
    curve = training.metrics[name]
    index = draw(st.integers(0, len(curve) - 1))
    curve[index] = draw(st.sampled_from([math.nextafter(curve[index], math.inf), math.nan]))
    return why_no_result(name) is None


def plant_in_a_save(training, draw):
    index = draw(st.sampled_from([index for index, saved in enumerate(training.saves) if saved is not None]))
    keys = []
    training.saves[index] = with_one_leaf_changed(training.saves[index], keys, draw)
    return not any(map(why_no_result, keys))


def with_one_leaf_changed(value, keys, draw):
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**with_one_leaf_changed(vars(value), keys, draw))
    if isinstance(value, dict):
        keys.append(key := draw(st.sampled_from(list(value))))
        return type(value)({**value, key: with_one_leaf_changed(value[key], keys, draw)})
    if isinstance(value, list | tuple):
        at = draw(st.integers(0, len(value) - 1))
        return type(value)([*value[:at], with_one_leaf_changed(value[at], keys, draw), *value[at + 1 :]])
    return draw(st.sampled_from(others_than(value)))


def others_than(value):
    """Values that differ from this one as little as can be: in one item, in their shape or in their type."""
    if isinstance(value, torch.Tensor | np.ndarray):
        flipped = copy.deepcopy(value)
        flipped[-1] = not value[-1]
        narrow = value.to(torch.int8) if isinstance(value, torch.Tensor) else value.astype(np.int8)
        return [flipped, value.reshape(1, -1), value[:-1], narrow]
    if isinstance(value, float):
        return [type(value)(math.nextafter(value, math.inf)), math.nan]
    if isinstance(value, set):
        return [value ^ {0}]
    if isinstance(value, str | bytes):
        return [value + type(value)(b"x" if isinstance(value, bytes) else "x"), None]
    return [0] if value is None else [value + 1, str(value)]


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("plant", [plant_in_a_weight, plant_in_an_evaluation, plant_in_a_metric, plant_in_a_save])
@settings(max_examples=50)
@given(training=trainings(), sides_differ=st.booleans(), data=st.data())
def test_a_planted_difference_is_found_or_listed(recorded, plant, training, sides_differ, data):
    policy, changed = Policy(sides_differ=sides_differ), copy.deepcopy(training)
    is_result = plant(changed, data.draw)
    original, planted = recorded(training), recorded(changed)
    assert compare(original, recorded(copy.deepcopy(training)), policy=policy) == Comparison()
    for pair in ((original, planted), (planted, original)):
        comparison = compare(*pair, policy=policy)
        assert comparison.first or comparison.not_compared
        assert comparison.first or not is_result
