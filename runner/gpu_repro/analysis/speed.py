"""Add how fast each mode ran to the report on a case."""

import statistics
from dataclasses import replace

from gpu_repro.analysis.cost import cost_of, run_times
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.modes import AS_WRITTEN
from gpu_repro.report.model import CaseReport
from gpu_repro.spec.model import Spec


def with_speed(case: CaseReport, spec: Spec, evidence: Evidence) -> CaseReport:
    times = {
        mode: [] if any(trouble_with(r) or not r.trainers for r in results) else run_times(results, spec.warmup)
        for mode, results in evidence.compared.items()
    }
    modes = {
        name: replace(
            mode,
            step_ms=round(statistics.geometric_mean(times[name]), 4) if times[name] else None,
            cost=cost_of(times[name], times[AS_WRITTEN]) if name != AS_WRITTEN else None,
        )
        for name, mode in case.modes.items()
    }
    return replace(case, modes=modes)
