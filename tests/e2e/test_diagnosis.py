"""Whole checks of scripts with planted faults: the right cause, at the right line, and nothing else."""

import importlib.util
import re

import pytest

from helpers import ROOT, TRAINING

SPECIMENS = sorted((ROOT / "tests" / "specimens").glob("*.py"))
MARK = re.compile(r"# (error|warning): ([a-z-]+)(?: (?!confirmed)(\w+))?( confirmed)?$")
NEEDS = {"slow_trainer_seeds_late": "accelerate", "slow_lightning_flag": "lightning"}
UNPLACED = {"slow_half_filled_buffer": {"non-finite"}}


def as_case(path):
    marks = [getattr(pytest.mark, kind) for kind in ("gpu", "slow") if path.name.startswith(f"{kind}_")]
    return pytest.param(path, id=path.stem, marks=marks)


@pytest.mark.parametrize("path", [as_case(path) for path in SPECIMENS])
def test_specimen(project, path):
    if path.stem in NEEDS and importlib.util.find_spec(NEEDS[path.stem]) is None:
        pytest.skip(f"needs {NEEDS[path.stem]}")
    source = path.read_text()
    marks = {number: match for number, line in enumerate(source.splitlines(), 1) if (match := MARK.search(line))}
    checked = project.check(source)
    print(checked.stderr, checked.stdout)

    found = [f for f in checked.findings() if f["severity"] != "note" and f["code"] not in UNPLACED.get(path.stem, ())]
    assert {(f["line"], f["severity"], f["code"]) for f in found} == {(n, m[1], m[2]) for n, m in marks.items()}
    for finding in found:
        assert (marks[finding["line"]][3] or "") in (finding["op"] or "")
        assert bool(finding["fix"]["confirmed_by"]) == bool(marks[finding["line"]][4])
    assert checked.exit_code == any(mark[1] == "error" for mark in marks.values())
    if path.stem == "slow_out_of_sight":
        before, after = project.line_of("hidden = "), project.line_of("scaled = ")
        assert re.search(rf"input 1 .* train.py:{after}.*between train.py:{before}", " ".join(found[0]["evidence"]))


@pytest.mark.slow
def test_a_cache_outside_the_project_is_reported(project, tmp_path):
    cache = f"""
import os, numpy as np
if not os.path.exists({str(tmp_path / "noise.npy")!r}):
    np.save({str(tmp_path / "noise.npy")!r}, np.random.rand(4))
noise = np.load({str(tmp_path / "noise.npy")!r})
"""
    checked = project.check(cache + TRAINING.replace("torch.randn(8, 4)", "torch.tensor(noise).float()"))
    (finding,) = checked.findings()
    assert (finding["code"], finding["severity"], finding["line"]) == (
        "outside-file",
        "warning",
        project.line_of("np.load"),
    )
    assert checked.exit_code == 0


# Each stands for a race that happens to strike in just the runs that seem to convict something else.
NOW_AND_THEN = {
    "hash seed": "os.environ.get('PYTHONHASHSEED') != '0'",
    "generator": "next(runs) not in (6, 7)",  # it spares the two in which all suspects are held
}
RACE = """
import itertools, os, random, torch
random.random()
def numbers():
    for number in itertools.count():
        try:
            yield os.mkdir(f"{os.environ['RUNS']}/{number}") or number
        except FileExistsError:
            pass
runs = numbers()
"""


@pytest.mark.slow
@pytest.mark.parametrize("innocent", NOW_AND_THEN)
def test_a_race_is_not_blamed_on_what_an_experiment_changed(project, tmp_path, innocent):
    (tmp_path / "runs").mkdir()
    noisy = TRAINING.replace("(8, 4))", "(8, 4) + noise)")
    script = f"{RACE}noise = os.getpid() % 1000 / 1000 * ({NOW_AND_THEN[innocent]})\n{noisy}"
    checked = project.check(script, env={"RUNS": str(tmp_path / "runs")})
    severity = "warning" if innocent == "hash seed" else "error"
    ((code, found, line),) = [(f["code"], f["severity"], f["line"]) for f in checked.findings()]
    assert (code, found) == ("varying-value", severity), checked.stderr
    assert line in (project.line_of("noise = "), project.line_of("os.mkdir"))  # both vary, and reach the model


STRICT = "torch.are_deterministic_algorithms_enabled()"
VARYING = "os.getpid() % 1000 / 1000"
IN_BATCH, IN_LOSS = ("(8, 4))", "(8, 4) + noise)"), (".mean()", ".mean().add(noise)")
# In each, the first two deterministic runs agree. They come first and last among the four.
LUCKY = {
    "the batches differ as written": (IN_BATCH, f"0 if {STRICT} and next(runs) < 2 else {VARYING}"),
    "each mode meets on its own result": (IN_BATCH, f"{STRICT} if next(runs) < 4 else {VARYING}"),
    "one run as written matches": (IN_LOSS, f"0 if (run := next(runs)) < 2 or {STRICT} and run < 4 else {VARYING}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("sign", LUCKY)
def test_a_sign_of_luck_adds_deterministic_runs_before_the_verdict(project, tmp_path, sign):
    (tmp_path / "runs").mkdir()
    place, noise = LUCKY[sign]
    project.write("train.py", f"{RACE}noise = {noise}\n{TRAINING.replace(*place)}")
    options = ("--no-overlap", "--budget", "0")
    checked = project.cli("check", *options, "--", "python", "train.py", env={"RUNS": str(tmp_path / "runs")})
    assert (checked.exit_code, checked.agreement("deterministic")) == (1, "diverged"), checked.stdout


LUCKY_LOSS = f"{RACE}noise = 0 if {STRICT} and next(runs) < 2 else {VARYING}\n{TRAINING.replace(*IN_LOSS)}"


@pytest.mark.slow
def test_a_cause_that_deterministic_mode_only_seemed_to_remove_is_an_error(project, tmp_path):
    (tmp_path / "runs").mkdir()
    checked = project.check(LUCKY_LOSS, env={"RUNS": str(tmp_path / "runs")})
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["severity"], finding["line"]) == (1, "error", project.line_of("noise = "))
    assert "agreed by luck" in " ".join(finding["evidence"])
    assert checked.agreement("deterministic") == "diverged"
    assert "Not reproducible in deterministic mode: runs diverge at step 1." in checked.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "exit_code", "agreement"),
    [
        ("tolerance: 100", 0, "within-tolerance"),
        ("allow: [{finding: varying-value, reason: known}]", 1, "diverged"),
    ],
)
def test_runs_that_disprove_a_lucky_agreement_are_judged_like_the_first(project, tmp_path, lines, exit_code, agreement):
    (tmp_path / "runs").mkdir()
    project.write("train.py", LUCKY_LOSS)
    project.write("gpu-repro.yml", f"script: train.py\n{lines}\n")
    checked = project.cli("check", env={"RUNS": str(tmp_path / "runs")})
    assert (checked.exit_code, checked.agreement("deterministic")) == (exit_code, agreement), checked.stdout
    assert not checked.report["cases"][0].get("recipe")


# Outside strict mode, an op is off in one call of 90. Only the first such run is sure to meet one.
RARE_RACE = """
import itertools, os, torch
torch.manual_seed(0)
strict = torch.are_deterministic_algorithms_enabled
calls = itertools.count(1 if strict() or os.path.isdir(os.environ["MET"]) else os.mkdir(os.environ["MET"]) or 89)
library = torch.library.Library("planted", "DEF")
library.define("add_up(Tensor x) -> Tensor")
library.impl("add_up", lambda x: x + (not strict() and next(calls) % 90 == 0), "CPU")
class AddUp(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: torch.ops.planted.add_up(gradient))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    output = AddUp.apply(model(torch.randn(8, 4)))
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_a_race_that_spares_nearly_every_run_is_named(project, tmp_path):
    project.write("train.py", RARE_RACE)
    checked = project.cli("check", "--no-overlap", "--", "python", "train.py", env={"MET": str(tmp_path / "met")})
    found = [(f["op"], f["line"], f["fix"]["confirmed_by"]) for f in checked.findings("nondeterministic-op")]
    assert found == [("planted::add_up", project.line_of("planted.add_up"), 2)], checked.stdout + checked.stderr


OTHER_BITS = RARE_RACE.replace("lambda x: x +", "lambda x: x * (1 + strict()) +")  # in strict mode


@pytest.mark.slow
@pytest.mark.parametrize("races", [True, False])
def test_runs_that_agree_with_other_bits_than_in_strict_mode_are_searched_for_a_race(project, tmp_path, races):
    met = {"MET": str(tmp_path)}  # so that no run of six calls meets the race
    checked = project.check(OTHER_BITS if races else OTHER_BITS.replace("% 90 == 0", "< 0"), env=met)
    assert (checked.exit_code, checked.agreement("as-written")) == (0, "bitwise")
    found = [(f["op"], f["severity"], f["fix"]["confirmed_by"]) for f in checked.findings()]
    assert found == [("planted::add_up", "warning", 2)] * races, checked.stdout + checked.stderr
    assert ("Reproducible as written" in checked.stdout) != races


@pytest.mark.slow
def test_a_rare_race_that_strikes_a_further_run_fails_the_script_as_written(project, tmp_path):
    (tmp_path / "runs").mkdir()
    start = "calls = itertools.count(89 if not strict() and next(runs) == 8 else 1)"
    project.write("train.py", RACE + re.sub("calls = .*", start, OTHER_BITS))
    project.write("gpu-repro.yml", "script: train.py\nrequire: as-written\n")
    checked = project.cli("check", env={"RUNS": str(tmp_path / "runs")})
    assert (checked.exit_code, checked.agreement("as-written")) == (1, "diverged"), checked.stdout + checked.stderr
    assert [(f["op"], f["severity"]) for f in checked.findings()] == [("planted::add_up", "error")]


@pytest.mark.slow
def test_the_heading_for_a_rare_race_says_that_a_switch_was_overridden(project, tmp_path):
    script = OTHER_BITS.replace("calls =", "torch.use_deterministic_algorithms(False)\ncalls =")
    summary = project.check(script, env={"MET": str(tmp_path)}).report["summary"]
    assert "overrode a switch" in summary
    assert "an op can differ" in summary


REFUSED = TRAINING.replace(
    "    loss.backward()\n",
    """    try:
        torch.zeros(4).put_(torch.tensor([0]), torch.ones(1))
        torch.nn.functional.max_unpool1d(torch.ones(1, 1, 2), torch.tensor([[[0, 3]]]), 2)
    except RuntimeError:
        continue
    loss.backward()
""",
)
ALLOW = "  - {{finding: no-deterministic-kernel, op: {}, reason: only logged}}\n"


def test_every_refused_op_is_listed_even_if_the_script_hides_the_error(project):
    checked = project.check(REFUSED, "script: train.py\nallow:\n" + ALLOW.format("put_"))
    assert (checked.exit_code, checked.agreement("deterministic")) == (1, "refused")
    assert [(f["op"], f["line"], f["severity"]) for f in checked.findings("no-deterministic-kernel")] == [
        ("aten::max_unpool2d", project.line_of("max_unpool1d"), "error"),
        ("aten::put_", project.line_of("put_"), "note"),
    ]


@pytest.mark.slow
def test_allowed_ops_run_natively_and_the_runs_decide(project):
    checked = project.check(
        REFUSED, "script: train.py\nallow:\n" + ALLOW.format("put") + ALLOW.format("aten::max_unpool2d")
    )
    assert (checked.exit_code, checked.agreement("deterministic")) == (0, "bitwise")
    assert (checked.case["steps_compared"], checked.case["step_unit"]) == (10, "backward")
    assert [finding["allowed"] for finding in checked.findings()] == ["only logged"] * 2


def test_an_executable_script_stays_executable_when_an_experiment_edits_it(project):
    script = "#!/usr/bin/env python3\nprint('x', int(''.join(str(ord(name)) for name in set('abcdefghij'))[:14]))"
    project.write("train.py", script).chmod(0o555)
    checked = project.check(None, "command: ./train.py\nmetrics: {x: {pattern: 'x (.+)'}}")
    assert (checked.exit_code, [(f["code"], f["line"]) for f in checked.findings()]) == (0, [("hash-order", 2)])
    assert checked.findings()[0]["fix"]["language"] == "python"


SET_IN_A_LIBRARY = """
import collections, torch
torch.manual_seed(0)
model, unwanted = torch.nn.Embedding(26, 2), {"x", "y", "z"}
letters = [letter for letter in "abcdefghijxyz" if letter not in unwanted]
counts = collections.Counter(frozenset(letters))
ids = torch.tensor([ord(letter) - 97 for letter, _ in counts.most_common(5)])
for _ in range(3):
    model(ids).square().sum().backward()
"""


@pytest.mark.slow
def test_a_set_that_a_library_goes_through_gets_its_line(project):
    checked = project.check(SET_IN_A_LIBRARY)
    found = [(finding["code"], finding["line"]) for finding in checked.findings()]
    assert (checked.exit_code, found) == (0, [("hash-order", project.line_of("Counter("))]), checked.stdout


def test_the_fix_for_an_overridden_variable_has_the_specs_value(project):
    script = "import os\nos.environ['NCCL_ALGO'] = 'CollNet'\nprint('x 1')"
    checked = project.check(script, "script: train.py\nenv: {NCCL_ALGO: Tree}\nmetrics: {x: {pattern: 'x (.)'}}")
    assert checked.findings("flag-overridden")[0]["fix"]["lines"] == ['os.environ["NCCL_ALGO"] = "Tree"']
