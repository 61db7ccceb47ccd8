"""Specs and results that users already have. Every release must open them, so they are never made again."""

import json
import shutil

import pytest
import yaml

from gpu_repro.cli.main import main
from gpu_repro.recording.process_record import read_processes
from gpu_repro.report import output_folder
from gpu_repro.report.json_file import read_report, to_json
from gpu_repro.report.recipe_file import read_recipe
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.spec.model import Allowance, Metric, Tolerance
from gpu_repro.util.json_schema import load_schema
from helpers import ROOT

KEPT = ROOT / "tests" / "fixtures" / "version-1"
ADDED_LATER = {"budget", "environment.python", "ignore", "must_agree", "paths", "resume"}
SPECS = {"every-key.yml": "every key: 4 cases, 48 runs.", "other-keys.yml": "training: 1 case, 4 runs."}
# The first is from commit 95cf3e1, before there were recipes, pages or `--against`.
RESULTS = ("results-first", "results-with-base")


@pytest.fixture(autouse=True)
def keep_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `main` would take pytest's


def unused_keys(schema, values):
    """The keys that `schema` names, at any depth, and that none of `values` has."""
    mappings = [value for value in values if isinstance(value, dict)]
    for key, inner in schema.get("properties", {}).items():
        found = [mapping[key] for mapping in mappings if key in mapping]
        yield from (f"{key}.{rest}" for rest in unused_keys(inner, found)) if found else [key]
    if isinstance(inner := schema.get("additionalProperties"), dict):
        yield from unused_keys(inner, [value for mapping in mappings for value in mapping.values()])
    if inner := schema.get("items"):
        yield from unused_keys(inner, [item for value in values if isinstance(value, list) for item in value])


def survives(stored, read):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in read and survives(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(survives, stored, read))
    return stored == read


def test_the_specs_use_every_key():
    specs = [yaml.safe_load((KEPT / name).read_text()) for name in SPECS]
    assert set(unused_keys(load_schema("spec"), specs)) == ADDED_LATER
    assert set(unused_keys(load_schema("spec"), specs[:1])) == {"command", "environment.dockerfile", *ADDED_LATER}


@pytest.mark.parametrize("name", SPECS)
def test_plan_opens_the_spec(name, capsys):
    assert main(["plan", str(KEPT / name)]) == 0
    assert capsys.readouterr().out.startswith(SPECS[name])


def test_the_keys_keep_their_meaning():
    spec = load_spec(KEPT / "every-key.yml", Overrides())
    cases = [(case["batch"], case["precision"]) for case in spec.cases]
    assert cases == [("8", "fp32"), ("32", "fp32"), ("32", "bf16"), ("64", "fp16")]
    assert (spec.seeds, spec.seeding, spec.repeats, spec.steps, spec.timeout) == ((1, 2), "runner", 3, 50, 5400)
    assert (spec.device, spec.gpus_per_run, spec.require, spec.replacements) == ("cpu", 2, "as-written", True)
    assert (spec.warmup, spec.max_cost, spec.price_switches) == (2, 0.15, True)
    assert (spec.base_require, spec.base_max_cost) == ("within-tolerance", 0.1)
    assert (spec.secrets, spec.outputs) == (("HF_TOKEN",), ("{out}/model.pt",))
    assert spec.data == (KEPT.resolve() / "project" / "requirements.txt",)
    assert spec.tolerance == {"loss": Tolerance(relative=1e-4), "accuracy": Tolerance(0.002), "f1": Tolerance(0.01)}
    assert Metric("f1", file="{out}/results.json", key="eval.f1", curve=True) in spec.metrics
    assert spec.allow == (Allowance("no-deterministic-kernel", "only logged", "histc"),)
    assert spec.environments[0].pins == {"torch": "2.13.0", "cuda": "13.0", "cudnn": "9.20"}


@pytest.mark.parametrize("name", RESULTS)
def test_reading_the_results_loses_nothing(name):
    report = read_report(KEPT / name)
    assert survives(json.loads((KEPT / name / "report.json").read_text()), json.loads(to_json(report)))
    (case,) = report.cases
    assert [(f.code, f.file, f.line) for f in case.findings] == [("hash-order", "train.py", 6)]
    assert all((KEPT / name / run.folder / "log.txt").is_file() for run in case.runs)


@pytest.mark.parametrize("name", RESULTS)
def test_report_renders_the_results_again(name, tmp_path, capsys):
    assert main(["report", str(KEPT / name), "--out", str(tmp_path)]) == 0
    files = [(tmp_path / file).read_text() for file in ("report.md", "report.html", "junit.xml")]
    for text in (capsys.readouterr().out, *files):
        assert "PASS" in text and "hash-order" in text and "train.py:6" in text
        assert ("Differs from the base" in text) == (name == "results-with-base")


def test_the_results_of_the_release_open_whole(tmp_path, capsys):
    """Commit eb82cac wrote this folder: a case that passes, one that fails, and one whose script crashes."""
    folder = KEPT / "results-released"
    report = read_report(folder)
    assert survives(json.loads((folder / "report.json").read_text()), json.loads(to_json(report)))
    assert [case.verdict for case in report.cases] == ["pass", "fail", "error"]
    assert main(["report", str(folder), "--out", str(tmp_path)]) == 1
    files = [(tmp_path / file).read_text() for file in ("report.md", "report.html", "junit.xml")]
    for text in (capsys.readouterr().out, *files):
        assert "unseeded-rng" in text and "train.py:20" in text and "no such data set" in text


@pytest.mark.parametrize("name", [*RESULTS, "results-released"])
def test_the_records_of_every_run_open(name):
    for run in (run for case in read_report(KEPT / name).cases for run in case.runs):
        processes = read_processes(KEPT / name / run.folder)
        assert [process.fault for process in processes] == [None]
        assert processes[0].step_count == run.steps


@pytest.mark.parametrize("name", [*RESULTS, "results-released"])
def test_a_new_check_clears_the_results_whole(name, tmp_path):
    folder = shutil.copytree(KEPT / name, tmp_path / name)
    with output_folder.claim(folder):
        assert sorted(path.name for path in folder.rglob("*")) == [".gpu-repro-results", "runs"]


def test_exec_can_read_the_recipe():
    recipe = read_recipe(KEPT / "results-with-base" / "recipe.json")
    assert (recipe["flags"]["strict"], recipe["variables"]["PYTHONHASHSEED"]) == (True, "0")
