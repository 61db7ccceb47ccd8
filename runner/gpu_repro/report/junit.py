"""The report as JUnit XML: one test for each case."""

import re
from xml.etree import ElementTree

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.terminal import case_text, problems_text
from gpu_repro.util.text import printable

OUTCOMES = {Verdict.FAIL: "failure", Verdict.ERROR: "error"}


def render_junit(report: Report) -> str:
    tests = [
        (case.name, case.verdict, case.summary, case_text(report, case), sum(run.seconds for run in case.runs))
        for case in report.cases
    ]
    # Else a check that ended early would read as a pass of the cases that it finished.
    if (
        report.problems
        or not tests
        or (report.verdict != Verdict.PASS and all(test[1] == Verdict.PASS for test in tests))
    ):
        verdict = Verdict.ERROR if report.problems or not tests else report.verdict
        tests.append(("the whole check", verdict, report.summary, problems_text(report.problems), 0))
    counts = {f"{kind}s": sum(test[1] == verdict for test in tests) for verdict, kind in OUTCOMES.items()}
    totals = {"tests": len(tests), **counts, "time": f"{sum(test[4] for test in tests):.1f}"}
    root = _element(None, "testsuites", name="gpu-repro", **totals)
    suite = _element(root, "testsuite", name=report.name, **totals)
    for name, verdict, summary, text, seconds in tests:
        test = _element(suite, "testcase", classname=f"gpu-repro.{report.name}", name=name, time=f"{seconds:.1f}")
        outcome = (
            _element(test, OUTCOMES[verdict], message=summary)
            if verdict != Verdict.PASS
            else _element(test, "system-out")
        )
        outcome.text = _legal(text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element(parent: ElementTree.Element | None, kind: str, /, **attributes: object) -> ElementTree.Element:
    element = ElementTree.Element(kind, {key: _legal(str(value)) for key, value in attributes.items()})
    if parent is not None:
        parent.append(element)
    return element


def _legal(text: str) -> str:
    """XML has no way to write controls, or these two."""
    return re.sub("[\ufffe\uffff]", "", printable(text))
