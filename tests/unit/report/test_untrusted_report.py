"""Whatever a report holds, each rendering has only the markup that we wrote."""

import functools
import io
import json
import re
from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

import reports
from gpu_repro.errors import UserError
from gpu_repro.report.json_file import read_report, to_json
from gpu_repro.report.output_folder import write_report
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.report.render.terminal import print_report
from gpu_repro.util.text import printable

SOURCE = "https://host.invalid/team/model/blob/abc"
PIECES = [
    *"`\\|\n\r\t *_#<>[]()!&$~-=+:x1.\x00\x1b\u2028",
    *["```", "~~~", "@team", "#12", "GH-3", "<b>", "</details>", "<!--", "-->", "[a](b)", "&#64;", "    ", "\n\n"],
    *["https://host.invalid", "www.host.invalid", "::error::", "##[error]", ":tada:"],
    *['"', "'", "<script>", "</svg>", "]]>", "&lt;", "\ufffe", "\ud800"],
]
TEXTS = st.builds(
    str.format, st.sampled_from(["{}a", "a{}", "a{}a"]), st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
)
PARSER = MarkdownIt("gfm-like")
PARSER.linkify.set({"fuzzy_link": False})  # GitHub links only what starts with a scheme or www


def rendered(text, cases):
    return render_markdown(reports.full_report(text, cases), SOURCE)


def tokens(markdown):
    return [part for token in PARSER.parse(markdown) for part in (token, *(token.children or ()))]


def markup(parsed):
    """Links are left out: a file name that leaves the project gets none."""
    skipped = ("text", "code_inline", "link_open", "link_close")
    return Counter((t.type, t.content if "html" in t.type else "") for t in parsed if t.type not in skipped)


@functools.cache
def plain_markup(cases):
    return markup(tokens(rendered("plain", cases)))


@given(TEXTS)
@example("a" + "`" * 300 + "\n@team")
def test_no_field_becomes_markdown(text):
    cases = 1 + len(text) % 2
    parsed = tokens(markdown := rendered(text, cases))
    assert set(markup(parsed)) <= set(plain_markup(cases))
    assert markup(parsed)["td_open", ""] == plain_markup(cases)["td_open", ""]
    assert "<!--" not in markdown and "`" * 20 not in markdown
    for token in parsed:
        if token.type == "text":
            assert not any(active in token.content for active in ("@", "#12", "GH-3", "://", "www.", ":tada:"))
        if token.type == "link_open":
            assert token.attrs["href"].startswith(f"{SOURCE}/")


class Page(HTMLParser):
    """The elements in order, with their attributes' names. A sentence may set its own words as <code>."""

    def __init__(self, report):
        super().__init__()
        self.shape, self.texts = [], []
        self.feed(render_html(report))

    def handle_starttag(self, tag, attrs):
        if tag != "code" or attrs:
            self.shape.append((tag, [name for name, _ in attrs]))

    def handle_endtag(self, tag):
        if tag != "code":
            self.shape.append(tag)

    def handle_comment(self, data):
        self.shape.append("comment")

    def handle_data(self, data):
        self.texts.append(data)


@functools.cache
def plain_shape(cases):
    return Page(reports.full_report("plain", cases)).shape


@given(TEXTS)
@example('a"><script>alert(1)</script></title></style><a href=x onclick=y>')
@settings(max_examples=60)
def test_no_field_becomes_html_xml_or_a_command(text):
    report = reports.full_report(text, cases := 1 + len(text) % 2)
    page = Page(report)
    assert page.shape == plain_shape(cases) and printable(text) in page.texts
    suites = ElementTree.fromstring(render_junit(report).encode())
    overview = ["system-out"] if cases > 1 else []
    expected = ["testsuites", "testsuite", *["testcase", "system-out"] * cases, *overview]
    assert [element.tag for element in suites.iter()] == expected
    print_report(report, Console(file=(terminal := io.StringIO())))
    assert not re.search(r"^\s*::|##\[|[\x00-\x08\x0b-\x1f]", terminal.getvalue(), re.MULTILINE)


@given(st.randoms(use_true_random=True))
@settings(max_examples=40)
def test_no_number_or_empty_list_breaks_a_rendering(tmp_path_factory, rng):
    def odd(value, key=""):
        if isinstance(value, dict) and key != "cost":
            return {name: odd(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [odd(item) for item in value if rng.random() < 0.9]
        if type(value) in (int, float) and key != "schema_version" and rng.random() < 0.4:
            return rng.choice([0, -1, 1.0, 10**308, -(10**308), *[5e-324, 1e-200, 1e149] * isinstance(value, float)])
        return value

    folder = tmp_path_factory.mktemp("odd")
    (folder / "report.json").write_text(json.dumps(odd(json.loads(to_json(reports.full_report(cases=2))))))
    report = read_report(folder)
    write_report(report, folder)
    print_report(report, Console(file=(terminal := io.StringIO())))
    assert all("PASS" in text for text in (terminal.getvalue(), (folder / "report.html").read_text()))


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
