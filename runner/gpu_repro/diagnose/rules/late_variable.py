"""`env-set-late`: the script sets a variable after Python or CUDA has read it."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.modes import VARIABLES
from gpu_repro.plan.recipe_lines import export_line
from gpu_repro.probe.protocol.events import VariableSetLate
from gpu_repro.probe.protocol.settings import HASH_SEED
from gpu_repro.recording.run_folder import Recording, events_in


def findings_in(recordings: Sequence[Recording], hash_matters: bool) -> Iterator[Finding]:
    """Yield a finding for each line that sets a variable too late. It is a note unless the result depends on it."""
    for event in {(event.site, event.name): event for event in events_in(recordings, VariableSetLate)}.values():
        reason = "Python reads it as it starts" if event.name == HASH_SEED else "CUDA had already started"
        matters = hash_matters and event.name == HASH_SEED
        values = (recording.run.intervention.variables.get(event.name) for recording in recordings)
        value = next(filter(None, values), VARIABLES[event.name])
        yield Finding(
            Code.ENV_SET_LATE,
            Severity.WARNING if matters else Severity.NOTE,
            f"{event.name} is set too late: {reason}",
            evidence=() if matters else ("We saw nothing that depends on it.",),
            fix=Fix.shell("Set it before Python starts:", export_line({event.name: value})),
        ).at(event.site)


RULE = Rule(
    Code.ENV_SET_LATE,
    "The script sets a variable after it was read: `PYTHONHASHSEED` once Python runs, or `CUBLAS_WORKSPACE_CONFIG` "
    "once CUDA does. It is only a note unless the result depends on it.",
    "Writes to `os.environ` are recorded with their line.",
    "Export the variable before the process starts.",
)
