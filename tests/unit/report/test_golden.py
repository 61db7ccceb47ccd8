"""Whole reports in every format, so that any change to one shows in a diff.

Each folder under tests/golden holds the report.json of a real check, and what it must render as.
The exception is tests/golden/gpu, whose report.json is `reports.gpu_report()`.
tests/golden/specs combines two of the others with a skipped spec.
After a deliberate change, write the renderings again with `make golden`.
"""

import os

import pytest

import reports
from gpu_repro.cli.main import main
from gpu_repro.report.json_file import to_json
from helpers import ROOT

GOLDEN = sorted(path.parent for path in (ROOT / "tests" / "golden").glob("*/report.json"))


def assert_golden(path, text):
    if os.environ.get("GPU_REPRO_WRITE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def test_the_gpu_report_is_stored_as_its_golden_file():
    assert_golden(ROOT / "tests" / "golden" / "gpu" / "report.json", to_json(reports.gpu_report()))


@pytest.mark.parametrize("name", ["terminal.txt", "report.md", "report.html", "junit.xml"])
@pytest.mark.parametrize("folder", GOLDEN, ids=lambda folder: folder.name)
def test_the_report_renders_as_its_golden_file(folder, name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `main` would take pytest's handlers
    main(["report", str(folder), "--out", str(tmp_path)])
    rendered = capsys.readouterr().out if name == "terminal.txt" else (tmp_path / name).read_text()
    assert_golden(folder / name, rendered)
