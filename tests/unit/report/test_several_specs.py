"""The report of several specs, also when a fork wrote it."""

import json

import pytest
from markdown_it import MarkdownIt

import reports
from gpu_repro.errors import UserError
from gpu_repro.model.report import SpecReport
from gpu_repro.report.combine_specs import combined, folders_for
from gpu_repro.report.json_file import read_report, to_json
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.markdown import render_markdown


def of_specs(*parts):
    return combined(
        "*", "", [SpecReport(f"{n}.yml", "same", f"specs/{n}", not one, one) for n, one in enumerate(parts)]
    )


def test_folders_are_distinct_and_stay_inside():
    assert folders_for(["a", "A", "a-2", "../x"]) == ["specs/a", "specs/A-2", "specs/a-2-2", "specs/---x"]


@pytest.mark.parametrize("changes", [{"folder": "specs/../../x"}, {"report": json.loads(to_json(of_specs(None)))}])
def test_a_folder_outside_the_results_or_specs_within_a_spec_are_refused(tmp_path, changes):
    data = json.loads(to_json(of_specs(reports.report())))
    data["specs"][0] |= changes
    (tmp_path / "report.json").write_text(json.dumps(data))
    with pytest.raises(UserError, match="is not a report"):
        read_report(tmp_path)


def test_names_and_paths_stay_text():
    text = "`<img src=x>\n# @all"
    specs = [
        SpecReport(text, text, "specs/a", False, reports.full_report(text)),
        SpecReport(f"{text}2", text, "", True),
    ]
    report = combined(text, text, specs)
    page = MarkdownIt().enable("table").render(render_markdown(report))
    assert "<img" not in page + render_html(report) and "<h1>" not in page


def test_many_specs_fit_in_a_comment_with_the_cause_of_the_failure():
    failed = reports.report("fail", cases=(reports.case(findings=(reports.finding("The cause."),)),))
    text = render_markdown(of_specs(*[reports.full_report()] * 100, failed), max_bytes=65_000)
    assert len(text.encode()) <= 65_000 and "| 1 | `100.yml` | ❌ fail |" in text and "The cause." in text
