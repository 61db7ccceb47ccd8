"""Render the report as JUnit XML: one test for each case, with the terminal's text as its output."""

import re
from collections import Counter
from xml.etree import ElementTree

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.layout import matrix_blocks, standalone_cases
from gpu_repro.report.render.terminal import plain_text
from gpu_repro.util.text import printable

FAILURE_TAGS = {Verdict.FAIL: "failure", Verdict.ERROR: "error"}


def render_junit(report: Report) -> str:
    """Render one suite. What is said about several cases together is the suite's own output."""
    cases = standalone_cases(report)
    verdicts = Counter(case.headline.verdict for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(verdicts[Verdict.FAIL]),
        "errors": str(verdicts[Verdict.ERROR]),
        "time": f"{sum(case.seconds for case in cases):.1f}",
    }
    root = ElementTree.Element("testsuites", {"name": "gpu-repro", **totals})
    suite = _add(root, "testsuite", name=report.name, **totals)
    for case in cases:
        test = _add(suite, "testcase", classname=f"gpu-repro.{report.name}", name=case.name, time=f"{case.seconds:.1f}")
        if case.headline.verdict == Verdict.PASS:
            output = _add(test, "system-out")
        else:
            output = _add(test, FAILURE_TAGS[case.headline.verdict], message=case.headline.summary)
        output.text = _legal(plain_text([case.headline, *case.blocks]))
    if overview := plain_text(matrix_blocks(report)):
        _add(suite, "system-out").text = _legal(overview)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add(parent: ElementTree.Element, tag: str, /, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: _legal(value) for key, value in attributes.items()})


def _legal(text: str) -> str:
    """Remove the characters that XML has no way to write: controls, U+FFFE and U+FFFF."""
    return re.sub("[\ufffe\uffff]", "", printable(text))
