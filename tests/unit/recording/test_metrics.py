"""Metric files as libraries write them and as people save them."""

import csv
import json
import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.event_file_writer import EventFileWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.tensor_pb2 import TensorProto
from tensorboardX.summary import scalar, text

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_kinds import is_result, why_no_result
from gpu_repro.recording.artifacts.output_files import read_parts
from gpu_repro.recording.metrics import log_patterns, sources
from gpu_repro.recording.metrics.numbers import read_number
from gpu_repro.recording.metrics.readings import find_metrics, read_metric
from gpu_repro.recording.metrics.sources import json_files
from gpu_repro.recording.written_files import well_known_files, written
from gpu_repro.spec.model import Metric


@pytest.fixture
def read(tmp_path):
    """Writes the files, and reads the metric f1 from them."""

    def read(files, **entry):
        for name, content in {"log": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_metric(Metric("f1", **entry), tmp_path / "log", tmp_path, None, well_known_in(tmp_path))

    return read


def well_known_in(folder):
    return written(well_known_files([folder]), {})


def curves(reading):
    assert not reading.missing
    return [list(curve) for curve in reading.curves]


@pytest.mark.parametrize(
    ("log", "value"),
    [
        (b"f1 0.1\nf1 0.25.\n", 0.25),
        (b"f1 3.0e-34\n", 3.0e-34),
        (b"f1 0,75\n", 0.75),
        (b"f1 12,0.5\n", 12),
        (b"f1 0.1\rf1 \x1b[32m0.5\x1b[0m\r\n", 0.5),
        (b"\xff\xfe not text\nf1 7 epochs", 7),
        (b"f1 0.5\nf1 nan\n", math.nan),
        (b"f1 0.5 gradient inf\nnan\n", 0.5),
        (b"nothing here\n", None),
    ],
)
def test_a_pattern_gives_the_last_number(read, log, value):
    assert repr(read({"log": log}, pattern=r"f1 ([\d.]+)").value) == repr(value and float(value))


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_no_number_is_cut_where_a_long_log_is(read, end):
    log = "".join(f"f1 {number}.125{end}" for number in range(20_000))
    reading = read({"log": log}, pattern=r"f1 (\S+)", curve=True)
    assert curves(reading) == [[number + 0.125 for number in range(20_000)]]
    assert reading.log_offset == len(log) - len(end)


def test_a_pattern_that_would_never_end_is_stopped_in_any_thread(read, monkeypatch):
    monkeypatch.setattr(log_patterns, "TIMEOUT_SECONDS", 0.2)
    began = time.process_time()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, {"log": "a" * 60 + "!"}, pattern=r"^((?:a|aa|a)+)$").result()
    assert "takes more than 0.2 seconds" in reading.missing
    assert time.process_time() - began < 2


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (" 93.5 % ", 93.5),
        ("'0.5',", 0.5),
        ("0,125", 0.125),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1,234,567", 1234567),
        ("\u22121,5e-3", -0.0015),
        ("tensor(0.25, device='cuda:0')", 0.25),
        ("np.float32(0.25)", 0.25),
        ("-Infinity", -math.inf),
    ],
)
def test_numbers_as_they_are_written(written, value):
    assert read_number(written) == value


@pytest.mark.parametrize("written", ["1,234", "(0.5)", "3/4", "0.1,0.2", "12:30", "", True, None, 10**400])
def test_what_may_be_misread_is_refused(written):
    with pytest.raises(Unreadable):
        read_number(written)


@given(st.floats(), st.sampled_from(["{}", '"{}"', "{}%", "{},", "tensor({})"]))
def test_every_float_survives(value, form):
    assert repr(read_number(form.format(value))) == repr(value)


@pytest.mark.parametrize(
    ("content", "value", "missing"),
    [
        ('\ufeff{"f1": "0.5"}', 0.5, ""),
        ('[{"f1": 0.1}, {"f1": 0.2}]', 0.2, ""),
        ('{"f1": 0.1}\n\n{"F1 ": 0.3}\n{"f1": 0.2}\n{"other": 1}', 0.2, ""),
        ('{\n"f1": 0.1}{\n"f1": 0.2}', 0.2, ""),
        ('{"log_history": [{"f1": 0.1}, {"f1": 0.2}, {"train_runtime": 3}]}', 0.2, ""),
        ('{"eval": {"f1": 0.5}, "name": "a"}', None, "its numbers are: eval.f1"),
        ('{"F1": 1, "f1 ": 2}', None, "may be any of"),
        ('{"f1": true}', None, "not a number"),
        ('{"f1": 0.', None, "is not JSON"),
        ('{"f1": 1}\n{"f1": ', None, "on line 2"),
        pytest.param("[" * 100_000, None, "nested too deeply", id="deep"),
        ("", None, "is empty"),
    ],
)
def test_a_json_file_gives_its_key_or_says_why_not(read, content, value, missing):
    reading = read({"r.json": content}, file="r.json")
    assert reading.value == value
    assert missing in reading.missing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "table",
    [
        "step,f1,perte é\n1,0.5,\n2,,3\n3,0.75,\n",
        "Résultats, 2024\r\n\r\nStep;F1\r\n-;(%)\r\n1;0,5\r\n;\r\n3;0,75\r\nTotal;1,25\r\n",
        'sep=,\n"step", "f1"\n"1", "0,5"\nstep,f1\n3,0.75,,\n',
        "\tstep\tf1\n0\t1\t0.5\n1\t3\t.75",
        "f1\n0.5\n0.75\n",
        'f1\n"0,5"\n"0,75"\n',
        "Run 3\n\nstep,f1\n1,0.5\n3,0.75\n",
        "step,f1,loss\n1,0.5,2\n2\n3,0.75\n",
    ],
)
def test_tables_as_people_save_them(read, table, encoding):
    assert curves(read({"結果 1/m.csv": table.encode(encoding)}, file="結果 1/*.csv", curve=True)) == [[0.5, 0.75]]


@pytest.mark.parametrize(
    ("table", "missing"),
    [
        ("step,f1\n1,0.5\n2,0,75\n", "has 3 cells on line 3"),
        ('step,f1\n1,"1,250"\n', "may be 1250 or 1.250"),
        ("f1,f1\n1,2\n", "f1 (column 1), f1 (column 2)"),
        ("step,acc\n1,2\n", "its numbers are: step, acc"),
        ("1,2\n3,4\n", "nor a table with names above numbers"),
    ],
)
def test_a_doubtful_table_names_the_cause(read, table, missing):
    assert missing in read({"m.csv": table}, file="m.csv").missing


@given(st.lists(st.none() | st.floats(allow_nan=False), max_size=8), st.sampled_from(",;\t|"))
def test_every_format_gives_the_same_curve(tmp_path_factory, values, delimiter):
    folder, rows = tmp_path_factory.getbasetemp(), [{"step": n, "f1": v} for n, v in enumerate([*values, 1.5])]
    with (folder / "m.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["step", "f1"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    rows = [row for row in rows if row["f1"] is not None]
    (folder / "m.json").write_text(json.dumps(rows, indent=1))
    (folder / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in ("m.csv", "m.json", "m.jsonl"):
        assert curves(read_metric(Metric("f1", file=name, curve=True), folder, folder, None)) == [
            [r["f1"] for r in rows]
        ]


@given(st.binary(max_size=60) | st.text('f1,;"{}[]:\n\r\t 0.e-\0', max_size=40).map(str.encode))
def test_no_file_raises(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    for name in ("m.csv", "m.json", "m.tfevents.1"):
        (folder / name).write_bytes(content)
        reading = read_metric(Metric("f1", file=name), folder, folder, None)
        assert (reading.value is None) == bool(reading.missing)


def write_events(folder, values, suffix=""):
    writer = EventFileWriter(str(folder), filename_suffix=suffix)
    for step, value in enumerate(values):
        # The first is how torch and tensorboardX log a number, and the second how TensorFlow does.
        tensor = Summary(value=[Summary.Value(tag="val/loss", tensor=TensorProto(dtype=2, double_val=[value]))])
        for summary in (scalar("f1", value), tensor, text("notes", "hello"), scalar("time/step", time.time())):
            writer.add_event(Event(step=step, summary=summary, wall_time=time.time()))
    writer.close()


def test_tensorboard_events(read, tmp_path):
    write_events(tmp_path / "runs/Dec25", [0.5, 0.0, 0.25])
    assert curves(read({}, file="runs", curve=True)) == curves(read({}, key="val_loss", curve=True)) == [[0.5, 0, 0.25]]
    assert list(find_metrics(well_known_in(tmp_path)).readings) == ["f1", "val/loss", "time/step"]
    (path,) = well_known_in(tmp_path)
    path.write_bytes(path.read_bytes()[:-3])
    assert "cut short" in read({}, file="runs").missing
    with pytest.raises(Unreadable, match="cut short"):  # as an output too, since its bytes hold clock times
        read_parts(path, tmp_path)


def test_which_rank_got_which_file_name_does_not_matter(read, tmp_path):
    for run, ranks in (("a", [[0.5], [0.25]]), ("b", [[0.25], [0.5]])):
        for rank, values in enumerate(ranks):
            write_events(tmp_path / run, values, f".{rank}")
    assert not read({}, file="a").differs_from(read({}, file="b"))


def test_a_glob_compares_every_file_and_reports_the_last(read):
    files = {f"[x]/version_{number}/m.json": f'{{"f1": {number}}}' for number in (2, 9, 10)}
    reading = read(files, file="[x]/version_*/m.json")
    assert (reading.value, curves(reading)) == (10, [[2], [9], [10]])
    assert reading.differs_from(read({"[x]/version_2/m.json": '{"f1": 3}'}, file="**/m.json"))


@pytest.mark.parametrize(("name", "text"), [("m.csv", "f1\n0.5\n"), ("m.jsonl", '{"f1": 0.5}\n')])
def test_files_with_a_bom_may_be_concatenated(read, name, text):
    assert curves(read({name: text.encode("utf-8-sig") * 2}, file=name, curve=True)) == [[0.5, 0.5]]


def test_of_trainers_checkpoints_only_the_last_is_searched(read, tmp_path):
    log = [{"step": step, "eval_f1": step / 100} for step in (9, 10)]
    states = {"checkpoint-9/trainer_state.json": log[:1], "checkpoint-10/trainer_state.json": log}
    read({name: json.dumps({"log_history": history}) for name, history in states.items()})
    assert curves(find_metrics(well_known_in(tmp_path)).readings["eval_f1"]) == [[0.1]]


def test_a_large_json_file_is_read_only_if_it_is_declared(read, tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_UNDECLARED_BYTES", 5)
    assert read({"results.json": '{"f1": 1}', "metrics.jsonl": '{"acc": 1}'}).value == 1
    assert list(find_metrics(well_known_in(tmp_path)).readings) == ["acc"]


NEW_SOURCE = """
from gpu_repro.recording.metrics.series import Sample
from gpu_repro.recording.metrics.sources import MetricSource

SOURCE = MetricSource(
    well_known_names=r"scores[.]kv",
    reads=lambda path: path.suffix == ".kv",
    samples=lambda path: (Sample(*pair.split("=")) for pair in path.read_text().split()),
)
"""


def test_a_new_source_is_one_module_and_one_line(read, tmp_path, monkeypatch):
    (tmp_path / "key_value.py").write_text(NEW_SOURCE)
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(tmp_path)])
    monkeypatch.setattr(sources, "SOURCE_MODULES", ("key_value", *sources.SOURCE_MODULES))
    monkeypatch.setattr(sources, "all_sources", sources.all_sources.__wrapped__)  # without its cache
    assert read({"scores.kv": "f1=0.5 acc=1"}).value == 0.5
    assert list(find_metrics(well_known_in(tmp_path)).readings) == ["f1", "acc"]
    assert [part.name for part in read_parts(tmp_path / "scores.kv", tmp_path)] == ["f1", "acc"]


def test_listing_the_sources_does_not_import_protobuf():
    script = f"import sys, {sources.__name__} as s; s.all_sources(); print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_pattern_that_never_matches_lists_what_did_appear(read):
    files = {"log": "epoch=3 {'val_acc': '0.5'}", "all_results.json": '{"eval_f1": 1, "eval_runtime": 2}'}
    assert read(files, pattern="F1: (.*)").missing.endswith("epoch, val_acc, eval_f1, eval_runtime")


def test_which_names_are_results():
    results = [
        "eval_f1",
        "val/Loss",
        "trainAcc",
        "rougeL",
        "metrics/mAP50(B)",
        "test_top5",
        "energy_mae",
        "power_loss",
        "eval_matthews_correlation",
    ]
    others = ["eval_runtime", "loss_time", "loss_ms", "loss_scale", "hp_metric", "epoch"]
    others += ["mae/epoch_time", "mae/gpu_mem", "mse_loss_ms", "fid_duration", "bleu_speed"]
    assert [name for name in results + others if is_result(name)] == results


def test_a_name_excuses_a_value_only_if_it_can_mean_nothing_else():
    excused = [
        "train_runtime",
        "eval_squad_f1_steps_per_second",
        "epoch_times",
        "time",
        "time/fps",
        "charts/SPS",
        "time/time_elapsed",
        "step_time_ms",
        "results.time.3",
        "callbacks.Timer.time_elapsed.train",
        "tokens/s",
        "peak_mem",
        "gpu_mem_gb",
        "date",
        "run_id",
        "p99_latency",
        "dt_ms",
        "train_mem_gpu_alloc_delta",
        "wall_clock",
        "layer_timings.conv1",
        "DeviceStatsMonitor.on_train_batch_start/cpu_vm_percent",
        "timer_state.start",
        "gpu.memory.active_bytes",
        "dur",  # skorch
        "message_hub.log_scalars.val/time._log_history",  # MMEngine
        "message_hub.log_scalars.train/memory._log_history",
        "mean_score_time",  # scikit-learn
        "time_since_restore",  # Ray
        "node_ip",
        "gpu_max_cached_mem_GB",  # ESPnet
        "time_metrics/end_to_end(s)",  # torchtitan
        "execution_time",
    ]
    compared = [
        "callbacks.ModelCheckpoint{'train_time_interval': None}.kth_value",
        "timestamp_encoder.centres",
        "ms_ssim",
        "bbox_mAP_s",
        "survival_time",
        "time/total_timesteps",
        "model.time_embed.0.weight",
        "time.0.bias",
        "time.freqs",
        "memory",
        "dt",
        "speed",
        "power",
        "predicted_runtime",
        "runtime_mae",
        "error_ms",
        "reward_per_second",
        "exact_match",
        "zeit",
        "dur_loss",
        "hr",
        "f1_score_time",
        "best_time",
        "sim_time",
        "history",
        "replay_memory",
        "s",
        "seed",
    ]
    assert [name for name in excused + compared if why_no_result(name)] == excused
