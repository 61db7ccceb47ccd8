"""The workflows that we hand out, and our own."""

import os
import subprocess

import pytest
import yaml

from helpers import ROOT


@pytest.mark.parametrize("name", ["gpu-repro.yml", "sharded.yml"])
def test_a_merge_queue_starts_the_check(name):
    workflow = yaml.safe_load((ROOT / "examples/workflows" / name).read_text())
    assert "merge_group" in workflow[True]  # YAML 1.1 reads `on` as true


def test_a_release_whose_major_tag_is_refused_says_how_to_move_it(project):
    (step,) = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]["major-tag"]["steps"]
    project.write("gh", '#!/bin/sh\n[ "$2" = --silent ]').chmod(0o755)  # it may read, and not write
    env = {"PATH": f"{project.root}:{os.environ['PATH']}", "GITHUB_REF_NAME": "v1.2.0", "GITHUB_SHA": "abc"}
    done = subprocess.run(["bash", "-ec", step["run"]], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "git push --force origin abc:refs/tags/v1" in done.stdout
    assert "secrets.RELEASE_TOKEN" in step["env"]["GH_TOKEN"]
