"""The report. Its fields are those of report.json, and schemas/report.schema.json describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SCHEMA_VERSION = 1

PASS, FAIL, ERROR = "pass", "fail", "error"
WARNING, NOTE = "warning", "note"
SEVERITIES = (ERROR, WARNING, NOTE)
AGREEMENTS = ("bitwise", "within-tolerance", "diverged", "refused", "error")  # best first
EXIT_CODES = {PASS: 0, FAIL: 1, ERROR: 2}


@dataclass(frozen=True)
class Problem:
    """Something that kept us from telling."""

    message: str
    advice: str = ""
    log: str = ""
    severity: str = ERROR


@dataclass(frozen=True)
class Fix:
    advice: str
    lines: tuple[str, ...] = ()
    confirmed_by: int = 0  # identical runs with the change


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    message: str
    file: str | None = None
    line: int | None = None
    source: str | None = None
    op: str | None = None
    module: str | None = None
    evidence: tuple[str, ...] = ()
    fix: Fix | None = None
    allowed: str | None = None


@dataclass(frozen=True)
class Cost:
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class MetricReport:
    max_delta: float | None
    seed_mean: float | None
    seed_std: float | None
    step: int


@dataclass(frozen=True)
class ModeReport:
    agreement: str
    first_step: int | None = None
    first_difference: str | None = None
    not_tolerated: str | None = None
    metrics: Mapping[str, MetricReport] = field(default_factory=dict)
    step_ms: float | None = None
    cost: Cost | None = None
    flags: Mapping[str, bool | str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunReport:
    mode: str
    seed: int
    purpose: str
    outcome: str
    steps: int
    seconds: float
    folder: str


@dataclass(frozen=True)
class CaseReport:
    name: str
    verdict: str
    summary: str
    steps_compared: int = 0
    step_unit: str | None = None
    stopped_early: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    modes: Mapping[str, ModeReport] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    problems: tuple[Problem, ...] = ()
    runs: tuple[RunReport, ...] = ()


@dataclass(frozen=True)
class Report:
    schema_version: int
    tool_version: str
    name: str
    verdict: str
    summary: str
    command: str
    commit: str | None = None
    require: str | None = None
    seeding: str | None = None
    seeds: tuple[int, ...] = ()
    repeats: int | None = None
    cases: tuple[CaseReport, ...] = ()
    problems: tuple[Problem, ...] = ()
