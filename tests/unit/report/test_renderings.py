"""What the terminal and the Markdown say about a report."""

import dataclasses
import io
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

import reports
from gpu_repro.model import finding, report
from gpu_repro.model.enums import Agreement, Verdict
from gpu_repro.model.finding import Fix, Language
from gpu_repro.model.report import BaseReport, CaseReport, Cost, MetricChange, MetricReport, ModeReport, NotCompared
from gpu_repro.report.build import check_summary
from gpu_repro.report.json_file import read_report, to_json
from gpu_repro.report.render.html.page import render_html
from gpu_repro.report.render.junit import render_junit
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.report.render.terminal import print_report
from gpu_repro.util.json_schema import load_schema
from reports import timed

MODES = {
    "as-written": timed(10.0, agreement="diverged"),
    "deterministic": timed(17.3, Cost(1.73, 1.7, 1.76)),
    "lean": timed(10.1, Cost(1.01, 0.99, 1.03)),
}


def terminal(report, width=80):
    print_report(report, Console(file=(file := io.StringIO()), width=width))
    return file.getvalue()


@pytest.fixture(params=[terminal, render_markdown])
def show(request):
    return lambda *cases, **changes: request.param(reports.report(cases=cases, **changes)).replace("\\", "")


def clean(name="default", verdict="pass", **changes):
    return replace(
        CaseReport(name, Verdict(verdict), "Reproducible.", 50, modes=MODES, recipe=reports.recipe()), **changes
    )


def test_the_schema_describes_every_field(tmp_path):
    schema = load_schema("report")
    described = [set(part["properties"]) for part in (schema, *schema["$defs"].values()) if "properties" in part]
    for kind in filter(dataclasses.is_dataclass, (vars(report) | vars(finding)).values()):
        assert kind is finding.Fix or {field.name for field in dataclasses.fields(kind)} in described, kind
    (tmp_path / "report.json").write_text(to_json(reports.full_report()))
    assert read_report(tmp_path) == reports.full_report()


def test_a_clean_pass_is_a_few_lines_without_a_recipe():
    text = terminal(reports.report(cases=(clean(modes=MODES | {"as-written": timed(10.0)}),)))
    assert len(text.splitlines()) == 11 and "recipe" not in text
    assert "lean:            99 steps/s, 3,168 samples/s, 2 GiB, 4.2 J/step, 412 W, 1,980 MHz, SMs 61%" in text


@pytest.mark.parametrize("count", [1, 3])
def test_the_recipe_is_given_once(show, count):
    text = show(*[clean(replacements=("aten::cumsum",))] * count)
    assert text.count("gpu-repro exec") == text.count("recipe.json") == text.count("export ") == 1
    assert "replaced aten::cumsum" in text and ("+1% (-1 to 3), lean" in text) == (count > 1)


def test_a_check_that_writes_no_recipe_file_names_none(show):
    text = show(clean(), clean(verdict="fail", recipe=None), verdict="fail")
    assert "use_deterministic_algorithms" in text and "recipe.json" not in text


def test_inconclusive_replaces_the_number(show):
    wide = Cost(1.5, 0.9, 2.5)
    text = show(clean(modes={"lean": timed(10.0, wide, inconclusive="too noisy")}))
    assert "inconclusive: too noisy" in text and "+50%" not in text
    assert "-4.1% (-4.3 to -3.9)" in show(clean(modes={"lean": timed(10.0, Cost(0.959, 0.957, 0.961))}))
    assert "+50% (-10 to 150)" in show(clean(modes={"lean": timed(10.0, wide)}))
    assert "inconclusive" in show(clean(modes={"lean": ModeReport(Agreement.BITWISE, step_ms=10.0, cost=wide)}))


def test_a_case_without_steps_says_what_was_compared(show):
    modes = {"deterministic": ModeReport(Agreement.BITWISE, metrics={"f1": MetricReport(0.0, 0.7, None, 0)})}
    text = show(clean(steps_compared=0, modes=modes, files_compared=("model.npz",)))
    assert "compared only by 1 metric (f1) and 1 output file (model.npz)" in text and "Too few steps" not in text
    assert "only by" not in show(
        clean(verdict="fail", steps_compared=0, modes={"deterministic": ModeReport(Agreement.REFUSED)})
    )


def test_each_precision_is_set_against_the_widest_with_the_same_other_values(show):
    def one(batch, precision, step_ms, gib, device="H100"):
        modes = {"as-written": timed(step_ms, memory=gib << 30)}
        values = {"batch": batch, "dtype": precision}
        return clean(values=values, precision=precision, modes=modes, environment={"device": device})

    small = one("8", "bfloat16", 5.0, 1), one("8", "float32", 10.0, 2), one("8", "tf32", 8.0, 2, "L4")
    text = show(*small, one("64", "float32", 60.0, 8), one("64", "bfloat16", 20.0, 6))
    assert text.count(" over float32") == 3 and "another GPU" in text
    assert all(words in text for words in ("2.00x (1.92 to 2.09)", "1 GiB (-50%)", "3.00x", "6 GiB (-25%)"))


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ((Agreement.BITWISE,), "Bit-identical to the base (main, ccccccc)."),
        ((Agreement.DIVERGED, 3, "the loss"), "Differs from the base (main, ccccccc) from step 3, in the loss."),
        ((Agreement.WITHIN_TOLERANCE, 3, "the loss"), "in the loss, within tolerance."),
        (
            (Agreement.INCONCLUSIVE, None, None, "it crashed"),
            "Inconclusive against the base (main, ccccccc): it crashed.",
        ),
    ],
)
def test_the_first_lines_say_whether_the_numbers_changed(show, fields, answer):
    base = BaseReport("main", "c" * 40, *fields, cost=Cost(1.1, 1.08, 1.12), untested="requirements.txt changed")
    text = show(clean(base=base))
    assert f"{answer} Step time: +10% (8 to 12). Not tested: requirements.txt changed." in "".join(
        text.splitlines()[:3]
    )


def test_changes_are_set_against_seed_noise_and_counted_over_cases(show):
    metrics = {"a": MetricChange(0.7, 0.8, 0.02, True), "b": MetricChange(1, 1.1, 0.5, False), "c": MetricChange(1, 2)}
    same = BaseReport("c" * 40, "c" * 40, Agreement.BITWISE)
    moved = replace(same, agreement=Agreement.DIVERGED, metrics=metrics)
    text = show(clean(base=same), clean(base=moved), clean())
    assert (
        "(ccccccc): 1 case with different numbers, 1 case bit-identical, 1 not compared. Beyond seed noise: a." in text
    )
    assert all(words in text for words in ("beyond it (+/- 0.02)", "within it (+/- 0.5)", "too few seeds"))


def test_a_pass_that_moves_the_numbers_says_so_in_its_heading_and_is_not_green(show):
    same = BaseReport("main", "c" * 40, Agreement.BITWISE)
    moved, tolerated = (replace(same, agreement=level) for level in (Agreement.DIVERGED, Agreement.WITHIN_TOLERANCE))
    assert show(clean(base=same)).partition("\n")[0].endswith("A summary.")
    assert "A summary. This change moves the numbers.\n" in show(clean(base=moved))
    assert "moves the numbers in 1 of 2 cases, within tolerance.\n" in show(clean(base=same), clean(base=tolerated))
    report = reports.report(cases=(clean(base=moved),))
    assert render_markdown(report).startswith("### 🟡 PASS") and '<header class="caveat">' in render_html(report)


def test_the_heading_of_a_matrix_says_that_a_printed_result_differs():
    cases = clean(), clean(summary="It differs.", findings=(reports.finding(code="output-differs"),))
    summary = check_summary(cases, [Verdict.PASS] * 2, None)
    assert summary == "All 2 cases pass, but an undeclared result differs in 1 of them."
    assert render_markdown(reports.report(cases=cases)).startswith("### 🟡 PASS")


def test_the_heading_says_whether_we_stopped_the_script(show):
    whole, stopped = clean(steps_compared=8), clean(stopped_early=True)
    assert "8 optimizer steps (the whole script)" in show(whole)
    assert "50 optimizer steps (we stopped the script there)" in show(stopped)
    assert "8 to 50 steps (we stopped 1 case early)" in show(whole, stopped)


@pytest.mark.parametrize("render", [terminal, render_markdown, render_html, render_junit])
@pytest.mark.parametrize("cases", [1, 12])
def test_what_was_not_compared_is_grouped_by_its_reason(render, cases):
    listed = (
        *(NotCompared(f"{name} in results.json", "a timing") for name in ("train_runtime", "epoch_times")),
        *(NotCompared(f"q{n}", "ignored by the spec: a queue") for n in range(5)),
    )
    text = render(reports.report(cases=(clean(not_compared=listed),) * cases))
    assert "Not compared: q0, q1, q2 and 2 more (ignored by the spec: a queue)." in text
    assert "Not compared: 2 timings (train_runtime, epoch_times)." in text
    assert text.count("Not compared: 2") == 1 or render is render_junit
    assert ("q4" in text) == (render in (render_markdown, render_html))


@pytest.mark.parametrize("count", [3, 12])
def test_a_matrix_shows_the_final_values_of_each_case_in_narrow_tables(count):
    def one(number):
        names = ["loss", "eval_f1", *(f"metrics/a_rather_long_name_{n}" for n in range(6))]
        metrics = {name: MetricReport(0.0, number + 0.12345, None, 50) for name in names}
        return clean(f"lr={number}", modes={"deterministic": timed(10.0, metrics=metrics, inconclusive="noise " * 9)})

    text = terminal(reports.report(cases=tuple(map(one, range(count)))))
    rows = [line.split()[1:] for line in text.splitlines()]
    assert all([f"lr={n}", f"{n}.12345", f"{n}.12345"] in [row[:3] for row in rows] for n in range(min(count, 10)))
    assert max(len(line) for line in text.splitlines() if "   " in line.strip()) <= 120


def with_gaps(gaps):
    metrics = {name: MetricReport(gap, None, None, 50) for name, gap in gaps.items()}
    return clean(modes={"as-written": timed(10.0, metrics=metrics)})


def test_the_terminal_accounts_for_metrics_that_have_no_column():
    gaps = {f"same{n}": 0.0 for n in range(30)} | {f"differs{n}": 0.25 + n for n in range(6)}
    text = terminal(reports.report(cases=(with_gaps(gaps),)))
    assert all(f"differs{n}" in text for n in range(6)) and "5.2" in text
    assert "No run-to-run gap in 30 more metrics: same0, same1, same2 and 27 more." in text


def test_the_terminal_says_that_more_metrics_have_a_spread_over_seeds():
    seeds = reports.gpu_report().cases[0].over_seeds
    many = replace(seeds, metrics={f"m{n}": seeds.metrics["loss"] for n in range(7)})
    text = terminal(reports.report(cases=(clean(over_seeds=many),)))
    assert text.count(" over seeds: ") == 4 and "over seeds of 3 more metrics" in text


def test_terminal_columns_line_up_and_keep_all_their_text():
    names = ["学習率=大きい", "[bold]x[/bold] :smile:", "long " * 100 + "end"]
    text = terminal(reports.report(cases=tuple(map(clean, names))), width=30)
    rows = [line for line in text.splitlines() if line.startswith(("1 ", "2 ", "3 "))]
    assert all(name in row for name, row in zip(names, rows, strict=True))
    assert len({cell_len(row.partition("pass")[0]) for row in rows}) == 1


def test_a_large_matrix_ends_on_a_terminal_with_its_verdicts():
    cases = [clean(f"n={n}", "fail" if n == 7 else "pass") for n in range(1, 21)]
    text = terminal(reports.report("fail", cases=tuple(cases)))
    assert text.count("agreement") == 1 and text.index("FAIL  n=7") < text.index("verdict")
    assert all(f" n={n} " in text for n in range(1, 21))
    assert text.split("\n\n")[-1].startswith("FAIL  A summary.")


@pytest.mark.parametrize(
    ("language", "fence"),
    [(Language.YAML, "yaml"), (Language.PYTHON, "python"), (Language.SHELL, "sh"), (None, "text")],
)
def test_a_fix_is_fenced_in_its_own_language_whatever_its_text(language, fence):
    findings = (reports.finding(fix=Fix("Paste this:", ("export A=1",), language=language)),)
    assert f"```{fence}\nexport A=1\n```" in render_markdown(reports.report(cases=(clean(findings=findings),)))
