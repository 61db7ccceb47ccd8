"""Specs as people write them, and the errors that they get."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_repro.errors import UserError
from gpu_repro.plan.runs import cases_of, runs_of
from gpu_repro.spec.commands import parse_command
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.spec.model import Tolerance
from helpers import ROOT

VALUES = {"seed": "7", "out": "/tmp/a b"}


@pytest.fixture
def spec(project):
    project.write("train.py", "")
    return lambda text: project.spec(f"script: train.py\n{text}")


def test_defaults(spec):
    plain = spec("")
    assert (plain.seeds, plain.repeats, plain.timeout, plain.warmup, plain.tolerance) == ((1,), 2, 1200, 5, {})
    assert spec("require: as-written").repeats == 3
    assert spec("require: as-written\nrepeats: 2").repeats == 2


def test_scalars_follow_yaml_1_2_and_keep_their_text(spec):
    loaded = spec(
        "tolerance: {loss: {rel: 1e-4}}\ntimeout: 1h30m\nrepeats: '4'\ndevice: CUDA\nmetrics:\n"
        "env: {A: 9.20, B: no, C: False, D: 010, E: 1:30}\nargs: [--seed, {seed}, 1e-4]\nmatrix: {on: [9.20, 9.2]}"
    )
    assert loaded.tolerance == {"loss": Tolerance(relative=0.0001)}
    assert (loaded.timeout, loaded.repeats, loaded.device) == (5400, 4, "cuda")
    assert loaded.env == {"A": "9.20", "B": "no", "C": "False", "D": "010", "E": "1:30"}
    assert loaded.command.argv(VALUES) == ("train.py", "--seed", "7", "1e-4")
    assert loaded.cases == ({"on": "9.20"}, {"on": "9.2"})


def test_a_bare_tolerance_covers_every_metric(spec):
    assert spec("tolerance: 0.5\nmetrics: {f1: {file: a.json}}").tolerance == dict.fromkeys(
        ["loss", "f1"], Tolerance(0.5)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [1]", r":2: seed: unknown key.\nDid you mean 'seeds'\?"),
        ("metrics:\n  f1:\n    patern: x", r":4: metrics.f1.patern: unknown key.\nDid you mean 'pattern'\?"),
        ("benchmark:\n  matrix: {a: [1]}", r":3: benchmark.matrix: unknown key.\n.*`matrix` at the top level\."),
        ("max_cost: 5%", r":2: max_cost: unknown key.\n.*`max_cost` under `benchmark` and under `against`\."),
        ("require: determinstic", r":2: require: .*\nDid you mean 'deterministic'\?"),
        ("steps: 5\nname: a\nsteps: 6", r":4: steps: duplicate key, already given on line 2"),
        ("repeats: 1", r":2: repeats: must be at least 2"),
        ("seeds:\n  - 1\n  - two", r":4: seeds\[1\]: expected a whole number, got 'two'"),
        ("seeds: [1, 1]", r"lists a value twice"),
        ("timeout: soon", r"(?s):2: timeout: cannot read 'soon'.*20m"),
        ("args: --seed {sead}", r":2: args: \{sead\} is not a placeholder.\nDid you mean 'seed'\?"),
        ("args: --name 'open", r":2: args: no closing quotation"),
        ("setup: make {seed}", r":2: setup: cannot use placeholders"),
        ("command: python a.py", r":2: command: cannot be given together with `script`"),
        ("tolerance: {los: 0.1}", r":2: tolerance.los: is not a metric.\nDid you mean 'loss'\?"),
        ("tolerance: {loss: .nan}", r":2: tolerance.loss: expected a number"),
        ("metrics: {a: {pattern: 'x'}}", r"metrics.a.pattern: has 0 groups"),
        ("metrics: {a: {pattern: '(x'}}", r"not a regular expression"),
        ("allow: [{finding: non-finite, reason: x}]", r"'non-finite' cannot be allowed"),
        ("allow: [{finding: unexplained, reason: x}]", r"'unexplained' cannot be allowed"),
        ("allow: [{finding: hash_order, reason: x}]", r"Did you mean 'hash-order'\?"),
        ("allow: [{finding: hash-order}]", r"'reason' is missing"),
        ("matrix: {seed: [1, 2]}", r"List seeds under `seeds`"),
        ("matrix: {a: [1], exclude: [{a: 1}]}", r"leaves no case"),
        ("matrix: {a: [1], include: [{a: 2, b: 3}]}\nargs: '{b}'", r"\{b\} has no value in the case"),
        ("workdir: nowhere", r":2: workdir: .* is not a folder"),
        ("env:\n\tA: 1\n  B: 2", r":3: not valid YAML.*\n.*tabs"),
        ("env: &a {A: *a}", r"expands to more than"),
        ("version: 2", r":2: version: 2 is not supported"),
    ],
)
def test_errors_name_the_file_the_line_and_the_key(spec, text, message):
    with pytest.raises(UserError) as raised:
        spec(text)
    assert "gpu-repro.yml:" in str(raised.value)
    assert re.search(message, str(raised.value))


def test_a_misspelt_script_is_caught(project):
    project.write("train.py", "")
    with pytest.raises(UserError, match=r"Did you mean 'train\.py'"):
        project.spec("script: trian.py")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_as_windows_saves_them(project, encoding):
    path = project.root / "spec.yml"
    path.write_bytes("name: модель\r\ncommand: python a.py\r\n".encode(encoding))
    assert load_spec(path, Overrides()).name == "модель"


def test_matrix_follows_github_actions(spec):
    cases = spec(
        "matrix:\n  batch: [32, 64]\n  amp: [True, False]\n  exclude: [{batch: 64, amp: False}]\n"
        "  include: [{lr: 1}, {batch: 64, lr: 2}, {batch: 8}]"
    ).cases
    assert cases == (
        {"batch": "32", "amp": "True", "lr": "1"},
        {"batch": "32", "amp": "False", "lr": "1"},
        {"batch": "64", "amp": "True", "lr": "2"},
        {"batch": "8"},
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a --out {out}/x {{seed}}", ["a", "--out", "/tmp/a b/x", "{seed}"]),
        ("a lr=${hydra.keys} ${seed} {epoch:03d}", ["a", "lr=${hydra.keys}", "${seed}", "{epoch:03d}"]),
        ("""a '{"k": {"n": {seed}}}' --x={"k": 1} b""", ["a", '{"k": {"n": 7}}', '--x={"k": 1}', "b"]),
        ("A=1 a '' 'b; c'", ["a", "", "b; c"]),
    ],
)
def test_placeholders_and_other_braces(line, words):
    assert list(parse_command(line).argv(VALUES)) == words


@given(st.text(st.characters(min_codepoint=1, max_codepoint=126), min_size=1), st.sampled_from(["", "'", '"']))
def test_a_value_stays_text_in_a_shell(value, quote):
    argv = parse_command(f"true && printf %s {quote}{{out}}{quote}").argv({"out": value})
    assert subprocess.run(argv, capture_output=True).stdout.decode() == value


def test_modes_take_turns_and_the_required_one_begins(spec):
    loaded = spec("seeds: [1, 2]")
    runs = runs_of(loaded, cases_of(loaded)[0])
    assert "".join(f"{run.mode[0]}{run.seed}" for run in runs) == "d1a1a1d1d2a2a2d2"


def test_plan_lists_runs_and_starts_none(project):
    planned = project.cli("plan", "--seeds", "3,4", "--", "touch", "ran-{seed}")
    assert planned.exit_code == 0
    assert planned.stdout.count("touch ran-4") == 4
    assert list(project.root.iterdir()) == []


def test_names_survive_an_ascii_terminal(project):
    project.write("gpu-repro.yml", "name: модель\ncommand: ls")
    assert project.cli("plan", env={"PYTHONIOENCODING": "ascii"}).stdout.startswith("\\u043c")


def test_a_bad_spec_exits_with_2_before_any_run(project):
    checked = project.check(spec="command: touch ran\nstep: 3")
    assert (checked.exit_code, checked.stdout) == (2, "")
    assert "gpu-repro.yml:2: step: unknown key." in checked.stderr
    assert "Traceback" not in checked.stderr


@pytest.mark.parametrize("path", [script.parent for script in sorted(ROOT.glob("examples/*/train.py"))])
def test_examples_are_valid(path):
    assert load_spec(path, Overrides()).name


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis"])
def test_a_spec_in_a_code_page_is_refused_and_not_guessed(project, encoding):
    (project.root / "spec.yml").write_bytes("name: модель\ncommand: ls".encode(encoding))
    with pytest.raises(UserError, match="not UTF-8"):
        load_spec(project.root / "spec.yml", Overrides())
