"""The command line."""

import re

import pytest


@pytest.mark.parametrize(
    "words", [["--seeds", "4,5", "my.yml"], ["--seeds", "4", "5", "my.yml"], ["my.yml", "--seeds", "4", "5,4"]]
)
def test_the_spec_may_come_before_or_after_the_seeds(project, words):
    project.write("my.yml", "command: train {seed}")
    planned = project.cli("plan", *words)
    assert (planned.exit_code, set(re.findall(r"train (\d+)", planned.stdout))) == (0, {"4", "5"})


@pytest.mark.parametrize("words", [["--seeds", "x"], ["--seeds", "4", "5.5"], ["my.yml", "--seeds", "4", "five"]])
def test_a_word_that_is_no_seed_is_refused(project, words):
    project.write("my.yml", "command: train {seed}")
    planned = project.cli("plan", *words)
    assert (planned.exit_code, planned.stdout) == (2, "")
    assert "such as 1,2,3" in planned.stderr
