"""A suite of training tests: each is compared by itself."""

from xml.etree import ElementTree

import pytest

SUITE = """
import random
import torch

def train(scale=1.0):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    for step in range(8):
        (model(torch.randn(8, 4) * scale).square().mean()).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
    return model

def test_first():
    assert train()

def test_without_torch():
    assert random.random() < 1

def test_unseeded():
    generator = random.Random()
    assert train(generator.random())

def test_last():
    assert train(2.0)
"""
COMMAND = "command: python -m pytest -q -p no:xdist -p no:hypothesispytest test_training.py\n"
UNSEEDED = "test_training.py::test_unseeded"


def failed_in_junit(checked):
    cases = ElementTree.parse(checked.out / "junit.xml").iter("testcase")
    return {case.get("name"): case.find("failure") is not None for case in cases if "::" in case.get("name")}


def test_the_step_limit_counts_for_each_test_and_only_the_unseeded_one_is_named(project):
    project.write("test_training.py", SUITE)
    checked = project.check(spec=COMMAND + "steps: 3\nbudget: 0")
    assert checked.exit_code == 1
    assert [test["steps"] for test in checked.case["tests"]] == [3, 3, 3]
    assert [name for name, failed in failed_in_junit(checked).items() if failed] == [UNSEEDED]
    assert len(failed_in_junit(checked)) == 3
    assert checked.case["modes"]["deterministic"]["first_step"] == 1
    assert UNSEEDED in checked.stdout and "test_first" not in checked.stdout and "test_last" not in checked.stdout


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["", "steps: 3"])
def test_a_finding_names_its_test(project, limit):
    project.write("test_training.py", SUITE)
    checked = project.check(spec=COMMAND + limit)
    (finding,) = checked.findings()
    assert (finding["code"], finding["test"]) == ("unseeded-rng", UNSEEDED)
    assert finding["line"] == project.line_of("random.Random()", "test_training.py")
    assert checked.case["patch"]["confirmed_by"] == 2


def test_a_test_that_fails_is_not_excused_by_one_that_we_stopped(project):
    project.write("test_training.py", SUITE.replace("assert random.random() < 1", "assert False"))
    recording = project.run(None, COMMAND + "steps: 3")
    assert "crashed with exit code 1" in recording.failure.message


@pytest.mark.slow
def test_tests_that_workers_share_by_chance_are_paired_by_name(project):
    project.write("test_training.py", SUITE.replace("random.Random()", "random.Random(0)"))
    checked = project.check(spec="command: python -m pytest -q -n 2 test_training.py\nbudget: 0\nsteps: 5")
    assert checked.exit_code == 0 and [test["steps"] for test in checked.case["tests"]] == [5, 5, 5]
