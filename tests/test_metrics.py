import pytest

from gpu_repro.execute.metrics import read_metric
from gpu_repro.spec.model import Metric


@pytest.mark.parametrize(
    ("log", "value"),
    [
        (b"f1 0.1\nf1 0.25.\n", 0.25),
        (b"f1 3.0e-34\n", 3.0e-34),
        (b"f1 0.1\rf1 \x1b[32m0.5\x1b[0m\r\n", 0.5),
        (b"\xff\xfe not text\nf1 7 epochs", 7),
        (b"nothing here\n", None),
    ],
)
def test_a_pattern_gives_the_last_number(tmp_path, log, value):
    (tmp_path / "log").write_bytes(log)
    assert read_metric(Metric("f1", pattern=r"f1 ([\d.]+)"), tmp_path / "log", tmp_path, None).value == value


@pytest.mark.parametrize(
    ("text", "value", "missing"),
    [
        ('\ufeff{"f1": "0.5"}', 0.5, ""),
        ('[{"f1": 0.1}, {"f1": 0.2}]', 0.2, ""),
        ('{"eval": {"f1": 0.5}, "name": "a"}', None, "its numbers are: eval.f1"),
        ('{"f1": true}', None, "not a number"),
        ('{"f1": 0.', None, "is not JSON"),
    ],
)
def test_a_json_file_gives_its_key_or_says_why_not(tmp_path, text, value, missing):
    (tmp_path / "r.json").write_text(text)
    reading = read_metric(Metric("f1", file="r.json"), tmp_path / "log", tmp_path, None)
    assert reading.value == value
    assert missing in reading.missing
