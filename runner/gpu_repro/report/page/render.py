"""The page: the answer first, then its causes, then the pictures and the detail."""

from pathlib import Path

from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import CaseReport, Recipe, Report
from gpu_repro.report import against, matrix, noise, precision, recipes, tables, wording
from gpu_repro.report.page import charts
from gpu_repro.report.page.tags import Content, Markup, box, folded, paragraphs, source, table, tag, words

# Even if some text did become markup, it could neither run nor load anything.
HEAD = """\
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""


def render_html(report: Report) -> str:
    style = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    verdict = report.verdict.upper()
    head = tag("head", Markup(HEAD), tag("title", f"{verdict}: {report.name}"), tag("style", Markup(style)))
    single = report.cases[0] if len(report.cases) == 1 else None
    banner = tag(
        f"header.{report.verdict}",
        tag("h1", tag("span.verdict", verdict), " ", words(report.summary)),
        paragraphs([against.answer(report.cases)], "p.against"),
        paragraphs([wording.scope(report, single)] if single else matrix.overview(report), "p.quiet"),
    )
    shared = [_recipe(recipes.shared(report), recipes.reach(report)), paragraphs([recipes.how_to_hold(report)])]
    body = _case(report, single, shared) if single else _matrix(report, shared)
    commit: Content = [" at ", tag("code", report.commit[:12])] if report.commit else None
    footer: Content = [
        f"gpu-repro {report.tool_version} checked ",
        tag("code", report.name),
        commit,
        ". To repeat it: ",
    ]
    main = tag("main", banner, map(_problem, report.problems), body, tag("footer", footer, tag("code", report.command)))
    return f"<!doctype html>\n{source(tag('html', head, tag('body', main), lang='en'))}\n"


def _matrix(report: Report, recipe: Content) -> Content:
    shown, rest = matrix.split(report)
    tiles = [
        tag(f"a.{case.verdict}", str(number), href=f"#case-{number}", title=f"{case.verdict}: {case.name}")
        for number, case in matrix.numbered(report)
    ]
    shared = matrix.findings(report)
    told = {one.finding for one in shared}
    gains = table(precision.gains(report.cases))
    return [
        box("nav", tiles if rest else None),
        table(tables.cases(shown, icons=False)),
        folded(matrix.rest_title(report, rest), table(tables.cases(rest, icons=False))),
        paragraphs([*matrix.troubles(report), wording.replacements(report.cases)]),
        [_finding(one.finding, one.where) for one in shared],
        box("section.card", recipe),
        folded("What each precision gained", gains, is_open=not rest),
        folded("The cost in each case", charts.costs_of(matrix.numbered(report)), is_open=not rest),
        tag("h2", "Each case") if report.cases else None,
        [
            _section(report, number, *matrix.without(case, told), place)
            for place, (number, case) in enumerate(matrix.worst_first(report))
        ],
    ]


def _section(report: Report, number: int, case: CaseReport, note: str, place: int) -> Content:
    title: Content = [
        tag(f"span.word.{case.verdict}", case.verdict),
        f" {number}: ",
        tag("code", case.name),
        " ",
        case.summary,
    ]
    lead = [paragraphs([against.answer([case]), note]), paragraphs([wording.scope(report, case)], "p.quiet")]
    # A link to something inside <details> opens it.
    body = tag("div.case", lead, _case(report, case, _recipe(recipes.own(report, case))), id=f"case-{number}")
    return folded(title, body, is_open=place < 3 and matrix.stands_out(case))


def _case(report: Report, case: CaseReport, recipe: Content) -> Content:
    modes, tolerance = tables.modes(case), noise.tolerance(report, case)
    remarks = wording.remarks(report, case) if modes else ()
    speed = [table(tables.speed(case)), table(tables.telemetry(case)), paragraphs(wording.unknown_telemetry(case))]
    metrics = [table(tables.all_metrics(case)), table(noise.spreads(case))]
    return [
        table(modes),
        paragraphs([*remarks, wording.replacements([case])]),
        table(against.metrics(case)),
        map(_problem, case.problems),
        map(_finding, case.findings),
        box("section.card", recipe),
        paragraphs(noise.sentences(report, case)),
        charts.of_case(case),
        [table(tables.switches(case)), table(tables.op_times(case))],
        folded(
            "Metrics and their noise", metrics, tolerance and [tag("p", tolerance[0], ":"), tag("pre", tolerance[1])]
        ),
        folded("Speed and telemetry", speed),
        folded("Runs and environment", table(tables.runs(case)), box("pre", "\n".join(tables.facts(case)))),
    ]


def _problem(problem: Problem) -> Content:
    message, _, rest = problem.message.partition("\n")
    return tag(
        f"section.card.severity-{problem.severity}",
        tag("h3", f"{problem.severity.capitalize()}: ", words(message)),
        box("pre", "\n".join(filter(None, [rest, problem.log]))),
        paragraphs([problem.advice]),
    )


def _finding(finding: Finding, where: str = "") -> Content:
    module: Content = [" in ", tag("code", finding.module)] if finding.module else None
    place: Content = (
        [tag("b", wording.place(finding)), " ", box("code", finding.source), module] if finding.file else None
    )
    remedy: Content = None
    if finding.allowed:
        remedy = tag("p", tag("b", "Allowed: "), words(finding.allowed))
    elif fix := finding.fix:
        remedy = [tag("p", tag("b", f"{wording.fix_heading(fix).capitalize()}. "), words(fix.advice))]
        remedy = [remedy, box("pre", "\n".join(fix.lines))]
    return tag(
        f"section.card.severity-{finding.severity}",
        tag("h3", f"{finding.severity.capitalize()}: ", words(finding.message), " ", tag("code", finding.code)),
        box("p", place),
        paragraphs([where, " ".join(finding.evidence)], "p.quiet"),
        remedy,
    )


def _recipe(recipe: Recipe | None, reach: str = "") -> Content:
    if recipe is None:
        return None
    pasted = [tag("pre", "\n".join([f"# {place}", *lines])) for place, lines, _ in recipes.to_paste(recipe)]
    return [tag("h3", f"Recipe: {recipes.heading(recipe)}{reach}"), pasted]
