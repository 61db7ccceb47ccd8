"""Reports made by hand, for the tests of what happens after a check."""

from dataclasses import replace

from gpu_repro.report.model import CaseReport, Cost, Finding, Fix, MetricReport, ModeReport, Problem, Report, RunReport


def finding(text="The op differs on equal inputs.", **changes):
    fix = Fix(text, (text,), 2)
    return replace(
        Finding("nondeterministic-op", "warning", text, "train.py", 4, text, text, text, (text,), fix), **changes
    )


def case(name="default", verdict="pass", text="Some words.", **changes):
    metrics = {text: MetricReport(0.1, 0.7, 0.01, 10)}
    modes = {
        "as-written": ModeReport("diverged", 1, text, text, metrics, 10.0, None, {text: text}),
        "deterministic": ModeReport("bitwise", None, None, None, metrics, 12.0, Cost(1.2, 1.1, 1.3)),
    }
    runs = (RunReport("as-written", 1, text, "finished", 10, 2.0, text),) * 4
    environment = {"device": text, "torch": text, text: text}
    findings = (finding(text), finding(text, file=text, allowed=text))
    problems = (Problem(text, text, text, "warning"),)
    made = CaseReport(name, verdict, text, 10, "optimizer", False, environment, modes, findings, problems, runs)
    return replace(made, **changes)


def report(verdict="pass", **changes):
    cases = (case(verdict=verdict),)
    made = Report(1, "0.1.0", "training", verdict, "A summary.", "gpu-repro check", "a" * 40, "deterministic")
    return replace(made, **{"seeds": (1,), "repeats": 2, "cases": cases, **changes})
