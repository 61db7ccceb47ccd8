"""Render the report as JUnit XML: one test for each case, with the terminal's text as its output."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.blocks import Case
from gpu_repro.report.layout import matrix_blocks, standalone_cases
from gpu_repro.report.render.terminal import plain_text
from gpu_repro.report.sections.specs import labels
from gpu_repro.util.text import printable

FAILURE_TAGS = {Verdict.FAIL: "failure", Verdict.ERROR: "error"}


def render_junit(report: Report) -> str:
    """Render a suite for each spec. What is said about several cases together is the suite's own output."""
    label = labels(report)
    suites = [(spec.report, label[spec.path]) for spec in report.specs if spec.report]
    if not report.specs or report.problems:
        suites.append((report, report.name))
    skipped = [label[spec.path] for spec in report.specs if spec.skipped]
    laid_out = [standalone_cases(part) for part, _ in suites]
    totals = _totals([case for cases in laid_out for case in cases], len(skipped))
    root = ElementTree.Element("testsuites", {"name": "gpu-repro", **totals})
    for (part, name), cases in zip(suites, laid_out, strict=True):
        _add_suite(root, name, cases, plain_text(matrix_blocks(part)))
    for name in skipped:
        suite = _add(root, "testsuite", name=name, **_totals([], 1))
        test = _add(suite, "testcase", classname=f"gpu-repro.{name}", name="the whole check")
        _add(test, "skipped", message="Nothing in its `paths` changed.")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _totals(cases: Sequence[Case], skipped: int = 0) -> dict[str, str]:
    verdicts = Counter(case.headline.verdict for case in cases)
    return {
        "tests": str(len(cases) + skipped),
        "failures": str(verdicts[Verdict.FAIL]),
        "errors": str(verdicts[Verdict.ERROR]),
        **({"skipped": str(skipped)} if skipped else {}),
        "time": f"{sum(case.seconds for case in cases):.1f}",
    }


def _add_suite(root: ElementTree.Element, name: str, cases: Sequence[Case], overview: str) -> None:
    suite = _add(root, "testsuite", name=name, **_totals(cases))
    for case in cases:
        test = _add(suite, "testcase", classname=f"gpu-repro.{name}", name=case.name, time=f"{case.seconds:.1f}")
        if case.headline.verdict == Verdict.PASS:
            output = _add(test, "system-out")
        else:
            output = _add(test, FAILURE_TAGS[case.headline.verdict], message=case.headline.summary)
        output.text = _legal(plain_text([case.headline, *case.blocks]))
    if overview:
        _add(suite, "system-out").text = _legal(overview)


def _add(parent: ElementTree.Element, tag: str, /, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: _legal(value) for key, value in attributes.items()})


def _legal(text: str) -> str:
    """Remove the characters that XML has no way to write: controls, U+FFFE and U+FFFF."""
    return re.sub("[\ufffe\uffff]", "", printable(text))
