"""One layout serves every format, and a size limit drops what matters least."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

import reports
from gpu_repro.report import layout
from gpu_repro.report.blocks import Code, Details, Paragraph, Table, without_empty
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import LEFT_OUT, render_markdown
from gpu_repro.report.render.terminal import print_report


def render_terminal(report):
    print_report(report, Console(file=(file := io.StringIO())))
    return file.getvalue()


def matrix(count, failing):
    """A report of `count` full cases, of which the last `failing` fail."""
    case = reports.gpu_report().cases[0]
    passes = [replace(case, name=f"n={n}", number=n) for n in range(1, count - failing + 1)]
    failures = [reports.case(f"n={n}", "fail") for n in range(len(passes) + 1, count + 1)]
    return reports.report("fail", cases=(*passes, *failures))


@pytest.mark.parametrize("render", [render_terminal, render_markdown, render_html, render_junit])
@pytest.mark.parametrize(("sections", "cases"), [("CASE_SECTIONS", 1), ("CASE_SECTIONS", 2), ("MATRIX_SECTIONS", 2)])
def test_a_new_section_shows_in_every_format(monkeypatch, render, sections, cases):
    def section(*_):
        yield Paragraph(["A new sentence."])
        yield Table(["key", "value"], [["answer", "forty-two"]])

    monkeypatch.setattr(layout, sections, (*getattr(layout, sections), section))
    text = render(reports.full_report(cases=cases))
    assert "A new sentence." in text and "forty-two" in text


def test_what_is_empty_is_left_out():
    empty = [Paragraph([""]), Code(""), Table(["mode", "cost"], [["lean", ""]]), Table(["mode", "cost"], [])]
    sparse = Table(["mode", "cost", "time"], [["lean", "", "1 ms"]])
    assert without_empty([*empty, Details("Title", empty), sparse]) == [Table(["mode", "time"], [["lean", "1 ms"]])]


@pytest.mark.parametrize("report", [reports.gpu_report(), matrix(12, failing=2)], ids=["one case", "matrix"])
def test_a_size_limit_is_kept_with_whole_blocks(report):
    whole = render_markdown(report)
    size = len(whole.encode())
    assert render_markdown(report, max_bytes=size) == whole
    for limit in [*range(900, size, size // 25), size - 1]:
        text = render_markdown(report, max_bytes=limit)
        assert len(text.encode()) <= limit and LEFT_OUT in text
        assert text.startswith(whole.partition("\n")[0]) and "To repeat it" in text
        assert text.count("<details") == text.count("</details>") and text.count("```") % 2 == 0


def test_detail_goes_before_statistics_and_statistics_before_causes():
    report = reports.gpu_report()
    parts = {"Runs and environment": 6000, "eval_f1 over seeds": 3200}
    for dropped, limit in parts.items():
        assert dropped in render_markdown(report, max_bytes=limit + 2500)
        text = render_markdown(report, max_bytes=limit)
        assert dropped not in text and "| as written | diverged |" in text
        assert all(f"{finding.file}:{finding.line}" in text for finding in report.cases[0].findings if finding.file)


def test_a_huge_table_loses_passing_rows_says_so_and_leaves_room_for_the_causes():
    text = render_markdown(matrix(400, failing=20), max_bytes=16_000)
    listed = [number for number in range(1, 401) if f"\n| {number} | `n={number}` |" in text]
    assert set(range(381, 401)) < set(listed)
    assert f"{400 - len(listed)} more rows not listed." in text and "train.py:4`" in text
