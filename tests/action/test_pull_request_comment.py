"""The comment, against a server that pages, limits and refuses as GitHub documents."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

import reports
from fake_github import Fault
from gpu_repro.errors import UserError
from gpu_repro.github import client
from gpu_repro.github.comment import marker, post_comment
from gpu_repro.report.output_folder import write_report

PASSED, FAILED = reports.report("pass"), reports.report("fail")
NOW = 1_800_000_000


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waited.append, time=lambda: NOW))
    return waited


def test_our_comment_is_found_on_a_later_page_among_imitations(github):
    for number in range(230):
        github.add(f"{marker('training')}\nNot ours", login="contributor") if number % 2 else github.add("Another bot")
    github.add(f"Quoting {marker('training')}")
    others = [comment["body"] for comment in github.comments]
    assert post_comment(PASSED, github.env).startswith("Posted")
    assert post_comment(FAILED, github.env).startswith("Updated")
    *rest, ours = (comment["body"] for comment in github.comments)
    assert rest == others and "FAIL" in ours


def test_each_spec_has_its_own_comment(github):
    for name in ("a", "a --> b", "a", "A"):
        post_comment(replace(PASSED, name=name), github.env)
    assert len(github.comments) == 3


@pytest.mark.parametrize(
    ("run", "attempt", "overwrites"), [("99", "7", False), ("100", "1", False), ("100", "2", True), ("1000", "1", True)]
)
def test_an_older_run_never_overwrites_a_newer_one(github, run, attempt, overwrites):
    post_comment(FAILED, github.env | {"GITHUB_RUN_ATTEMPT": "2"})
    post_comment(PASSED, github.env | {"GITHUB_RUN_ID": run, "GITHUB_RUN_ATTEMPT": attempt})
    (comment,) = github.comments
    assert ("PASS" in comment["body"]) == overwrites


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([Fault(403, {"Retry-After": 7, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOW + 99})], [7]),
        ([Fault(403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOW + 30})], [31]),
        ([Fault(403, message="You have exceeded a secondary rate limit."), Fault(429)], [60, 120]),
        ([Fault(502), Fault(503), Fault(None)], [1, 2, 4]),
        ([Fault(503, {"Retry-After": 9}), Fault(503, {"Retry-After": "soon"})], [9, 2]),
    ],
)
def test_limits_and_outages_are_waited_out(github, waits, method, faults, expected):
    github.faults[method] += faults
    post_comment(PASSED, github.env)
    assert waits == expected and len(github.comments) == 1


def test_a_newer_run_that_wrote_during_our_wait_is_kept(github):
    post_comment(PASSED, github.env)
    github.faults["PATCH"].append(Fault(429))
    client.time.sleep = lambda _: post_comment(FAILED, github.env | {"GITHUB_RUN_ID": "101"})
    assert "newer run" in post_comment(PASSED, github.env) and "FAIL" in github.comments[0]["body"]


@pytest.mark.parametrize("status", [502, None])
def test_a_post_that_worked_but_failed_is_not_repeated(github, status):
    github.faults["POST"].append(Fault(status, carried_out=True))
    post_comment(PASSED, github.env)
    assert len(github.comments) == github.calls.count("POST") == 1


@pytest.mark.parametrize(
    ("fault", "words"), [(Fault(500), "gave 500"), (Fault(429, {"Retry-After": 3600}), "asks for a wait of 3600 s")]
)
def test_waiting_has_an_end(github, waits, fault, words):
    github.faults["POST"] += [fault] * 50
    with pytest.raises(UserError, match=words):
        post_comment(PASSED, github.env)
    assert sum(waits) < 60


@pytest.mark.parametrize(
    ("fault", "expected"), [(Fault(502), [1, 2, 4, 8, 16]), (Fault(503, {"Retry-After": 70}), [70] * 4)]
)
def test_reads_and_writes_share_five_retries_and_five_minutes(github, waits, fault, expected):
    github.faults["GET"] += [fault] * 3
    github.faults["POST"] += [fault] * 3
    with pytest.raises(UserError, match=f"POST .* gave {fault.status}"):
        post_comment(PASSED, github.env)
    assert waits == expected


def test_a_read_only_token_is_explained_and_not_retried(github, project):
    github.read_only = True
    write_report(PASSED, project.root)
    project.write(".netrc", "machine 127.0.0.1 login other password wrong")
    done = project.cli("comment", ".", env=github.env | {"NETRC": str(project.root / ".netrc")})
    assert done.exit_code == 2 and "pull-requests: write" in done.stderr
    assert github.calls.count("POST") == 1


@pytest.mark.parametrize(("count", "listed"), [(200, 200), (1000, 20)])
def test_many_cases_fit_and_keep_their_verdicts(github, count, listed):
    verdicts = ["pass"] * (count - 20) + ["fail"] * 20
    cases = [reports.case(f"n={n}, " + "é" * 400, verdict) for n, verdict in enumerate(verdicts)]
    post_comment(reports.report("fail", cases=tuple(cases)), github.env)
    body = github.comments[0]["body"]
    assert all(f"\n| {number} | `n={number - 1}," in body for number in range(count - listed + 1, count + 1))
    assert body.count("<details") == body.count("</details>") and "Some detail is left out" in body
    assert "nondeterministic-op" in body and ("not listed" in body) == (count == 1000)


def test_one_case_with_many_findings_keeps_the_first(github):
    findings = tuple(reports.finding(f"Finding {number}. " + "Words. " * 100) for number in range(500))
    post_comment(reports.report(cases=(reports.case(findings=findings),)), github.env)
    assert "Finding 0." in github.comments[0]["body"] and "| deterministic | bitwise |" in github.comments[0]["body"]


@pytest.mark.parametrize(("checked", "issues"), [("b" * 40, [12]), ("c" * 40, [])])
def test_a_forks_pull_request_is_found_by_its_head(github, tmp_path, checked, issues):
    for number, repository in ((11, "guest/other"), (12, "guest/model")):
        head = {"label": "guest:fix", "ref": "fix", "sha": "b" * 40, "repo": {"full_name": repository}}
        github.pulls.append({"number": number, "head": head})
    run = {"id": 50, "run_attempt": 2, "event": "pull_request", "head_branch": "fix", "head_sha": checked}
    event = tmp_path / "event.json"
    event.write_text(json.dumps({"workflow_run": run | {"head_repository": {"full_name": "guest/model"}}}))
    post_comment(PASSED, github.env | {"GITHUB_EVENT_PATH": str(event)})
    assert [comment["issue"] for comment in github.comments] == issues
    assert all("<!-- run 50.2 -->" in comment["body"] for comment in github.comments)
