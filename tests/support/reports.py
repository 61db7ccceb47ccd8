"""Reports made by hand, for the tests of what happens after a check."""

from dataclasses import replace

from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import (
    BaseReport,
    CaseReport,
    Cost,
    Curves,
    GpuSample,
    LossCurve,
    MetricChange,
    MetricReport,
    ModeReport,
    OpTime,
    Recipe,
    Report,
    RunReport,
    SeedReport,
    SeedSpread,
    Speed,
    SwitchCost,
    Telemetry,
)

COST = Cost(1.2, 1.1, 1.3)


def finding(text="The op differs on equal inputs.", **changes):
    fix = Fix(text, (text,), 2)
    return replace(
        Finding("nondeterministic-op", "warning", text, "train.py", 4, text, text, text, (text,), fix), **changes
    )


def case(name="default", verdict="pass", text="Some words.", **changes):
    metrics = {text: MetricReport(0.1, 0.7, 0.01, 10)}
    modes = {
        "as-written": ModeReport("diverged", 1, text, text, metrics, 10.0, None, {text: text}),
        "deterministic": ModeReport("bitwise", None, None, None, metrics, 12.0, COST),
    }
    runs = (RunReport("as-written", 1, text, "finished", 10, 2.0, text),) * 4
    environment = {"device": text, "torch": text, text: text}
    findings = (finding(text), finding(text, file=text, allowed=text))
    problems = (Problem(text, text, text, "warning"),)
    made = CaseReport(name, verdict, text, 10, "optimizer", False, environment, modes, findings, problems, runs)
    return replace(made, **changes)


def timed(step_ms, cost=None, agreement="bitwise", memory=2 << 30, **changes):
    speed = Speed(90, 1000 / step_ms, step_ms / 1.03, step_ms * 1.03, 32_000 / step_ms, memory, 4.2)
    card = Telemetry(412.0, 700.0, 1980.0, (), 0.99, 0.61, 0.2)
    return ModeReport(agreement, **{"step_ms": step_ms, "cost": cost, "speed": speed, "telemetry": card, **changes})


def recipe(text="torch.use_deterministic_algorithms(True)", **changes):
    return replace(
        Recipe("lean", 2, {text: True}, {text: text}, False, (text,), (f"export {text}",), (text,)), **changes
    )


def full_case(text="Some words.", precision="float32", **changes):
    """Every field is filled, and each that can hold a user's text holds `text`."""
    made = case(text, text=text)
    card = Telemetry(412.0, 700.0, 1980.0, (text,), 0.99, 0.61, 0.2, text)
    modes = {
        "as-written": replace(made.modes["as-written"], speed=timed(10.0).speed, telemetry=card),
        "deterministic": made.modes["deterministic"],
        "lean": timed(10.1, inconclusive=text),
    }
    filled = {
        "modes": modes,
        "findings": (*made.findings, finding(text, severity="note", file=None, fix=Fix(text))),
        "files_compared": (text,),
        "values": {text: precision},
        "precision": precision,
        "recipe": recipe(text),
        "replacements": (text,),
        "switches": (SwitchCost(text, text, COST), SwitchCost(text, text, None, text)),
        "over_seeds": SeedReport(
            text, True, None, {text: SeedSpread((0.6, 0.7, 0.8), 0.7, 0.1, 0.5, 0.9, 0.1, 0.2, 0.1, 17)}
        ),
        "suggested_tolerance": {text: 0.3},
        "curves": Curves((5, 10), (LossCurve(text, 1, 2, (0.9, 0.5)),), {text: (0.001, 0.1)}),
        "op_times": (OpTime(text, {text: 1.5}),),
        "gpu_samples": (GpuSample(0.0, text, 400.0, 1980.0), GpuSample(0.5, text, 410.0, 1965.0)),
        "base": BaseReport(
            text, text, "diverged", 1, text, text, {text: MetricChange(1, 2, 0.5, True)}, COST, text, text
        ),
    }
    return replace(made, **{**filled, **changes})


def report(verdict="pass", **changes):
    cases = (case(verdict=verdict),)
    made = Report(1, "0.1.0", "training", verdict, "A summary.", "gpu-repro check", "a" * 40, "deterministic")
    return replace(made, **{"seeds": (1,), "repeats": 2, "cases": cases, **changes})


def full_report(text="Some words.", cases=1):
    listed = tuple(full_case(text, precision) for precision in ("float32", "bfloat16")[:cases])
    return report(name=text, summary=text, command=text, tool_version=text, cases=listed)
