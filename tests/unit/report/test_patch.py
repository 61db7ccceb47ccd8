"""How the report shows a patch, and which one becomes fix.patch."""

import html
from dataclasses import replace

import pytest

import reports
from gpu_repro.execute.secrets import Redactor
from gpu_repro.model.finding import Fix
from gpu_repro.model.report import Cost, PatchReport
from gpu_repro.probe.protocol.settings import LibraryFrame
from gpu_repro.report.json_file import read_report
from gpu_repro.report.layout import layout
from gpu_repro.report.output_folder import claim, write_report
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.report.render.terminal import plain_text

STRICT, NO_FILL = reports.LEAN_LINES
PATCH = PatchReport(reports.LEAN_DIFF, 2, Cost(1.01, 1.0, 1.02))
IN_PATCH = Fix("Paste these:", reports.LEAN_LINES, 2, in_patch=True)


def terminal(report):
    return plain_text(layout(report))


@pytest.fixture(params=[terminal, render_markdown, render_html, render_junit])
def show(request):
    return lambda *cases: html.unescape(request.param(reports.report(cases=cases)))


def case(patch=PATCH, fix=IN_PATCH, **changes):
    findings = tuple(reports.finding(line=line, fix=fix) for line in (4, 5))
    return reports.case(
        **{"findings": findings, "patch": patch, "recipe": reports.recipe(STRICT, exports=()), **changes}
    )


@pytest.mark.parametrize("count", [1, 3])
def test_findings_cases_and_the_recipe_share_one_patch(show, count):
    text = show(*[case()] * count)
    assert text.count(STRICT) == text.count(NO_FILL) == 1 and "Paste these" not in text
    assert text.count("Fix, confirmed by 2 identical runs, at +1% step time. Apply it with ") == 1


@pytest.mark.parametrize("patch", [None, PatchReport("", 2)])
def test_without_a_diff_a_shared_fix_is_shown_at_the_first_finding(show, patch):
    text = show(case(patch, recipe=None))
    assert text.count("Paste these") == text.count(NO_FILL) == 1 and "gpu-repro fix" not in text
    assert "The same as for nondeterministic-op at train.py:4." in text


def test_the_recipe_keeps_the_lines_that_the_patch_lacks():
    aliased = PATCH.diff.replace("+torch.use", "+th.use").replace(NO_FILL, "seed(1)")
    recipe = reports.recipe(lines=reports.LEAN_LINES, exports=())
    text = terminal(reports.report(cases=(case(PatchReport(aliased, 2), recipe=recipe),)))
    assert text.count("use_deterministic_algorithms") == 1 and f"besides the lines of the fix:\n      {NO_FILL}" in text


@pytest.mark.parametrize("file", ["train.py", None])
def test_the_librarys_frame_is_shown(show, file):
    library = LibraryFrame("gym", "gym/spaces/box.py", 9, "Box.sample")
    assert "gym/spaces/box.py:9 (Box.sample)" in show(case(findings=(reports.finding(file=file, library=library),)))


def test_a_patch_that_is_not_enough_is_not_called_confirmed(show):
    text = show(case(PatchReport(PATCH.diff, 0, caveat="The runs still differ at step 3"), recipe=None))
    assert "Fix, not confirmed" in text and "still differ at step 3." in text and "confirmed by" not in text


def test_the_terminal_gives_each_changed_line_its_place():
    diff = "--- a/a b.py\t\n+++ b/a b.py\t\n@@ -8,3 +8,3 @@\n x\r\n--- y\r\n+++ y\r\n z\r\n"
    diff += "--- a/c.py\n+++ b/c.py\n@@ -1 +1 @@\n-f()\n\\ No newline at end of file\n+f(1)\n"
    expected = "  a b.py:9  - -- y\n            + ++ y\n  c.py:1    - f()\n            + f(1)\n"
    assert expected in terminal(reports.report(cases=(case(PatchReport(diff, 2)),)))


def test_a_long_diff_is_cut_in_the_comment_and_whole_in_the_file(tmp_path):
    diff = "--- a/a.py\n+++ b/a.py\n@@ -0,0 +1,5000 @@\n" + f"+{'x' * 1000}\n" * 5000
    write_report(report := reports.report(cases=(case(PatchReport(diff, 2)),)), tmp_path)
    comment = render_markdown(report, max_bytes=60_000)
    assert "```diff\n--- a/a.py" in comment and "4943 more lines not shown. `fix.patch`" in comment
    assert (tmp_path / "fix.patch").read_text() == diff


def test_the_patch_that_is_confirmed_for_most_cases_is_written(tmp_path):
    partial, rare = reports.patch("partial", confirmed_by=0), reports.patch("rare")
    patches = [partial, partial, partial, partial, rare, PATCH, replace(PATCH, cost=Cost(1.2, 1.1, 1.3))]
    report = reports.report(cases=tuple(map(case, [*patches, replace(PATCH, confirmed_by=0)])))
    write_report(report, tmp_path)
    text = terminal(report)
    assert (tmp_path / "fix.patch").read_text() == PATCH.diff and text.count("gpu-repro fix") == 1
    assert "at up to +20% step time" in text and "For cases 6, 7.\n  It is not enough alone for case 8." in text
    write_report(reports.report(cases=(case(partial),)), tmp_path)
    assert (tmp_path / "fix.patch").read_text() == partial.diff


def test_an_earlier_checks_patch_is_removed_and_the_users_own_stays(tmp_path, capsys):
    path = tmp_path / "fix.patch"
    with claim(tmp_path):
        write_report(reports.report(cases=(case(),)), tmp_path)
    assert path.exists()
    with claim(tmp_path):
        assert not path.exists()
    path.write_text(theirs := f"diff --git a/train.py b/train.py\n{PATCH.diff}")
    with claim(tmp_path):
        write_report(reports.report(cases=(case(),)), tmp_path)
    assert path.read_text() == theirs and "is not ours" in capsys.readouterr().err


def test_redaction_keeps_a_patch_exact_or_withholds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    latin_1 = reports.patch("caf\udce9\r")
    write_report(Redactor(["KEY"]).everywhere(reports.report(cases=(case(latin_1),))), tmp_path)
    assert (tmp_path / "fix.patch").read_bytes().endswith(b"+caf\xe9\r\n")
    assert read_report(tmp_path).cases[0].patch == latin_1

    write_report(Redactor(["KEY"]).everywhere(reports.report(cases=(case(reports.patch("hunter2")),))), tmp_path)
    assert not (tmp_path / "fix.patch").exists()
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())
    markdown = (tmp_path / "report.md").read_text()
    assert "hold a secret" in markdown and "gpu-repro fix" not in markdown
