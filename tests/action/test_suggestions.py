"""A confirmed patch as suggested changes, against a server that takes reviews as GitHub documents."""

import difflib
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

import reports
from fake_github import Fault
from gpu_repro.github import client
from gpu_repro.github.comment import post_comment
from gpu_repro.model.report import PatchReport, SpecReport
from gpu_repro.report.combine_specs import combined

PUSHED = "b" * 40
BASE = "".join(f"line_{number} = {number}\n" for number in range(1, 41))
HEAD = BASE.replace("= 10\n", "= set(words)\n").replace("= 30\n", "= os.listdir()\n")
MERGED = "# The base branch has\n# gained two lines.\n" + HEAD


def sort_set(text):
    return text.replace("set(words)", "sorted(set(words))")


def sort_both(text):
    return sort_set(text).replace("os.listdir()", "sorted(os.listdir())")


def before(line, new="seed(0)\n"):
    return lambda text: text.replace(f"line_{line} =", f"{new}line_{line} =")


def report_with(fix, checked=MERGED, **changes):
    diff = difflib.unified_diff(checked.splitlines(True), fix(checked).splitlines(True), "a/train.py", "b/train.py")
    patch = replace(PatchReport("".join(diff), 2), **changes)
    return reports.report("fail", cases=(reports.case(patch=patch),))


@pytest.fixture
def post(github, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=lambda _: None))
    github.push(PUSHED, {f"{number}.txt": ("", "x\n") for number in range(120)} | {"train.py": (BASE, HEAD)})

    def run(report, pushed=PUSHED):
        (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": pushed}}}))
        said = post_comment(report, github.env | {"GITHUB_EVENT_PATH": str(tmp_path / "event.json")})
        (comment,) = github.comments
        return SimpleNamespace(said=said, body=comment["body"], shows_diff="```diff" in comment["body"])

    return run


# The pull request's diff shows lines 7 to 13 and 27 to 33.
@pytest.mark.parametrize(
    "fix",
    [sort_set, sort_both, before(7), before(14), lambda text: before(12)(sort_set(text)), before(9, "s = '```'\n")],
)
def test_committing_the_suggestions_gives_the_head_the_fix(github, post, fix):
    posted = post(report_with(fix))
    assert github.with_suggestions("train.py") == fix(HEAD) and len(github.reviews) == 1
    assert not posted.shows_diff and "a suggested change" in posted.body
    assert f"at `{PUSHED[:12]}`, checked out as `{'a' * 12}`." in posted.body


@pytest.mark.parametrize(
    "report",
    [
        report_with(before(6)),
        report_with(lambda text: before(20)(sort_set(text))),
        report_with(sort_set, confirmed_by=0),
        report_with(sort_set, redacted=True),
        report_with(sort_set, MERGED.replace("= 11\n", "= 'changed on the base branch'\n")),
        report_with(before(9, "seed(0)\r\n")),
        report_with(before(9, "# <!-- gpu-repro -->\n")),
    ],
)
def test_a_patch_that_cannot_be_suggested_whole_and_exactly_stays_a_diff(github, post, report):
    assert post(report).shows_diff and github.calls.count("POST") == 1


def test_lines_that_the_file_has_twice_are_not_guessed_at(github, post):
    github.push(PUSHED, {"train.py": (BASE + HEAD, HEAD + HEAD)})
    assert post(report_with(sort_set)).shows_diff and not github.reviews


def test_a_patch_is_never_suggested_twice(github, post):
    github.faults["POST"].append(Fault(502, carried_out=True))
    post(report_with(sort_set))
    github.push("c" * 40, {"train.py": (BASE, "import os\n" + HEAD)})
    assert not post(report_with(sort_set, "import os\n" + HEAD), "c" * 40).shows_diff
    github.review_comments[0]["line"] = None  # outdated
    assert post(report_with(sort_set, "import os\n" + HEAD), "c" * 40).shows_diff
    assert len(github.review_comments) == 1


def test_specs_that_share_a_patch_share_its_suggestion(github, post):
    specs = [SpecReport(name, name, f"specs/{name}", False, report_with(sort_set)) for name in "ab"]
    assert not post(combined("*.yml", "", specs)).shows_diff and len(github.review_comments) == 1


def test_nothing_is_suggested_for_a_commit_that_is_no_longer_the_head(github, post):
    assert post(report_with(sort_set), "c" * 40).shows_diff and github.calls.count("POST") == 1


def test_a_refused_review_leaves_the_diff_in_the_comment(github, post):
    github.faults["POST"].append(Fault(422))
    posted = post(report_with(sort_set))
    assert posted.shows_diff and "could not be suggested" in posted.said


def test_a_caveat_stays_text(github, post):
    post(report_with(sort_set, caveat="@all <img src=x>\n```suggestion\nforged\n```"))
    assert github.with_suggestions("train.py") == sort_set(HEAD)
    assert "`@all` \\<img" in github.review_comments[0]["body"]
