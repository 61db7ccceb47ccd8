"""report.html and junit.xml, and rendering a stored folder again."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import reports
from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import Curves, SwitchCost
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import render_markdown

# As the first release wrote it.
OLD_REPORT = {
    "schema_version": 1,
    "tool_version": "0.1.0",
    "name": "old",
    "verdict": "fail",
    "summary": "Not reproducible.",
    "command": "gpu-repro check",
    "require": "deterministic",
    "seeds": [1, 2],
    "repeats": 2,
    "cases": [
        {
            "name": "default",
            "verdict": "fail",
            "summary": "",
            "steps_compared": 9,
            "stopped_early": False,
            "findings": [{"code": "unexplained", "severity": "error", "message": "the runs diverge"}],
            "modes": {
                "deterministic": {
                    "agreement": "diverged",
                    "first_step": 4,
                    "cost": {"ratio": 1.5, "low": 0.7, "high": 3.2},
                    "metrics": {"loss": {"max_delta": 0.1, "seed_mean": 0.5, "seed_std": 0.02, "step": 9}},
                }
            },
        }
    ],
}


def figures(report):
    found = map(ElementTree.fromstring, re.findall("<figure>.*?</figure>", render_html(report)))
    return {figure.findtext("figcaption"): figure for figure in found}


def test_the_page_has_every_picture_and_asks_for_nothing():
    report = reports.full_report()
    assert [title.split()[0] for title in figures(report)] == ["Loss", "Loss", "Cost", "Spread", "Power", "SM"]
    assert not re.search(r"<script|<link|src=|url\(|@import|://", render_html(report))


def test_the_page_can_be_recognised_by_its_start():
    start = render_html(reports.report(name="long " * 500)).encode()[:1024]
    assert b'<meta name="generator" content="gpu-repro">' in start
    assert b"""content="default-src 'none'; style-src 'unsafe-inline'">""" in start


def test_a_cell_is_coloured_by_its_type_and_not_by_its_text():
    page = render_html(reports.report(cases=(reports.case(switches=(SwitchCost("pass", "fail", reports.COST),)),)))
    assert "<td>pass</td><td>fail</td>" in page and '<span class="word fail">diverged</span>' in page


def test_gaps_are_drawn_on_a_log_scale_from_where_the_runs_diverge():
    curves = Curves((10, 20, 30, 40, 50), (), {"as-written": (0, 0, 1e-7, 1e-5, 1e-1), "deterministic": (0,) * 5})
    report = reports.report(cases=(reports.case(curves=curves),))
    figure = figures(report)["Loss gap between runs with one seed, by step"]
    ticks = {text.text: (float(text.get("x")), float(text.get("y")) - 4) for text in figure.iter("text")}
    (line,) = (path for path in figure.iter("path") if "line" in path.get("class"))
    x, first, _, second, _, last = map(float, line.get("d").removeprefix("M").split())
    assert x == pytest.approx(ticks["30"][0], abs=0.2) and "No gap: deterministic" in "".join(figure.itertext())
    assert (first + second) / 2 == pytest.approx(ticks["1e-6"][1], abs=0.2)
    assert second - last == pytest.approx(2 * (first - second), abs=0.5)
    assert "| as written | `··▁▃█` | 1e-07 to 0.1 |" in render_markdown(report)


@pytest.mark.parametrize("render", [render_markdown, render_html])
def test_a_large_matrix_opens_with_what_failed_and_tells_each_finding_once(render):
    cases = [reports.case(f"n={n}", "fail" if n == 37 else "pass", problems=()) for n in range(1, 51)]
    text = render(reports.report("fail", cases=tuple(cases)))
    assert re.findall(r"n=\d+", text[: text.index("<details")].rpartition("</nav>")[2]) == ["n=37"]
    assert "49 more cases: all pass" in text and text.count("train.py:4") == 1


@pytest.mark.parametrize(
    ("verdicts", "changes", "outcomes"),
    [
        (["pass", "fail", "error"], {"verdict": Verdict.FAIL}, ["system-out", "failure", "error"]),
        (
            ["pass"],
            {"verdict": Verdict.ERROR, "problems": (Problem("Shard 2/2 is missing."),)},
            ["system-out", "error"],
        ),
        (["pass"], {"verdict": Verdict.ERROR}, ["system-out", "error"]),
        ([], {"verdict": Verdict.ERROR}, ["error"]),
    ],
)
def test_junit_never_reads_as_a_pass_when_the_check_was_none(verdicts, changes, outcomes):
    report = replace(reports.report(cases=tuple(reports.case(verdict=verdict) for verdict in verdicts)), **changes)
    (suite,) = ElementTree.fromstring(render_junit(report).encode())
    tests = suite.findall("testcase")
    assert [test[0].tag for test in tests] == outcomes
    counts = [len(outcomes), outcomes.count("failure"), outcomes.count("error")]
    assert [int(suite.get(name)) for name in ("tests", "failures", "errors")] == counts
    assert all("train.py:4" in test[0].text for test in tests[: len(verdicts)])


@pytest.mark.parametrize("render", [render_html, render_markdown])
def test_the_cause_and_its_fix_come_before_the_statistics(render):
    text = render(reports.full_report())
    assert text.index("Fix, confirmed") < text.index(" over seeds: ")


def test_an_older_folder_is_rendered_again_and_keeps_its_files(project):
    kept = [project.write("old/report.json", json.dumps(OLD_REPORT)), project.write("old/runs/case-1/a/log.txt", "Log")]
    before = [path.read_text() for path in kept]
    done = project.cli("report", "old", "--out", "old")
    assert done.exit_code == 1 and [path.read_text() for path in kept] == before
    for text in [
        done.stdout,
        *((project.root / "old" / n).read_text() for n in ("report.md", "report.html", "junit.xml")),
    ]:
        assert "loss over seeds: 0.5 +/- 0.02" in text and "inconclusive" in text and "unexplained" in text


def test_a_folder_without_a_report_leaves_no_older_one_standing(project):
    project.write("old/report.json", json.dumps(OLD_REPORT))
    assert project.cli("report", "old", "--out", "new").exit_code == 1 and (project.root / "new/junit.xml").exists()
    done = project.cli("report", "lost", "--out", "new")
    assert done.exit_code == 2 and "Cannot read lost/report.json" in done.stderr
    assert not list((project.root / "new").glob("[!.]*"))
