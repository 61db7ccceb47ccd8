"""Whatever a report holds, its Markdown has only the markup that we wrote."""

import json
from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import reports
from gpu_repro.errors import UserError
from gpu_repro.report.markdown import render_markdown
from gpu_repro.report.serial import read_report, to_json

SOURCE = "https://host.invalid/team/model/blob/abc"
PIECES = [
    *"`\\|\n\r\t *_#<>[]()!&$~-=+:x1.\x00\x1b\u2028",
    *["```", "~~~", "@team", "#12", "GH-3", "<b>", "</details>", "<!--", "-->", "[a](b)", "&#64;", "    ", "\n\n"],
    *["https://host.invalid", "www.host.invalid", "::error::", "##[error]", ":tada:"],
]
PARSER = MarkdownIt("gfm-like")
PARSER.linkify.set({"fuzzy_link": False})  # GitHub links only what starts with a scheme or www


def rendered(text, cases):
    return render_markdown(reports.full_report(text, cases), SOURCE)


def tokens(markdown):
    return [part for token in PARSER.parse(markdown) for part in (token, *(token.children or ()))]


def markup(markdown):
    """Links are left out: a file name that leaves the project gets none."""
    skipped = ("text", "code_inline", "link_open", "link_close")
    return Counter((t.type, t.content if "html" in t.type else "") for t in tokens(markdown) if t.type not in skipped)


@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), st.sampled_from(["{}a", "a{}", "a{}a"]))
@example("`" * 300 + "\n@team", "a{}")
def test_no_field_becomes_markup(text, frame):
    cases = 1 + len(text) % 2
    markdown = rendered(frame.format(text), cases)
    assert set(markup(markdown)) <= set(markup(rendered("plain", cases)))
    assert markup(markdown)["td_open", ""] == markup(rendered("plain", cases))["td_open", ""]
    assert "<!--" not in markdown and "`" * 20 not in markdown
    for token in tokens(markdown):
        if token.type == "text":
            assert not any(active in token.content for active in ("@", "#12", "GH-3", "://", "www.", ":tada:"))
        if token.type == "link_open":
            assert token.attrs["href"].startswith(f"{SOURCE}/")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a" * 40, "a" * 40 + "\\n"),
        ('"as-written": {', '"as-written\\n": {'),
        ('"outcome": "finished"', '"outcome": "@team"'),
        ('"severity": "warning"', '"severity": "<b>"'),
        ('"line": 4', '"line": "4) [a](b"'),
        ('"step_ms": 10.0', '"step_ms": 1e999'),
        ('"step_ms": 10.0', '"step_ms": NaN'),
        ('"max_delta": 0.1', '"max_delta": 1' + "0" * 400),
    ],
    ids=lambda text: text[:20],
)
def test_fields_that_are_printed_as_they_are_must_be_plain(tmp_path, old, new):
    text = to_json(reports.report())
    assert old in text
    (tmp_path / "report.json").write_text(text.replace(old, new))
    with pytest.raises(UserError):
        read_report(tmp_path)


def test_any_value_may_be_null_without_a_traceback(tmp_path):
    data = json.loads(to_json(reports.full_report()))
    pending, accepted = [data], 0
    while pending:
        holder = pending.pop()
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder[:1])):
            holder[key] = None
            (tmp_path / "report.json").write_text(json.dumps(data))
            holder[key] = value
            pending += [value] if isinstance(value, dict | list) else []
            try:
                report = read_report(tmp_path)
            except UserError:
                continue
            accepted += render_markdown(report, SOURCE).startswith("### ")
    assert accepted > 20
