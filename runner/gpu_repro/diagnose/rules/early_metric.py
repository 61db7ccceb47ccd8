"""`early-metric`: a declared metric was written only before the first update."""

from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import MetricReport
from gpu_repro.recording.run_folder import Recording


def findings_in(recordings: Sequence[Recording], metrics: Mapping[str, MetricReport]) -> Iterator[Finding]:
    if not recordings or not recordings[0].has_steps:
        return
    if early := [name for name in recordings[0].readings if name in metrics and metrics[name].step == 0]:
        yield Finding(
            Code.EARLY_METRIC,
            Severity.WARNING,
            f"{', '.join(early)} was taken only before the first update",
            evidence=("It says nothing about what training does.",),
            fix=Fix(RULE.remedy),
        )


RULE = Rule(
    Code.EARLY_METRIC,
    "A metric was written only before the first update, so it says nothing about training and cannot support a "
    "tolerance.",
    "Each metric carries the step at which it was written.",
    "Evaluate after training too, or raise `steps` past the first evaluation.",
)
