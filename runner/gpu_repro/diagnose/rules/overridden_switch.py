"""`flag-overridden` and `env-set-late`: the script turns a determinism switch off, or sets one after it was read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.modes import VARIABLES
from gpu_repro.plan.recipe_lines import export_line, flag_line, variable_line
from gpu_repro.probe.protocol.events import SwitchSet, VariableSetLate
from gpu_repro.probe.protocol.settings import HASH_SEED, STRICT, Intervention
from gpu_repro.recording.run_folder import Recording, events_in


def findings_in(deterministic: Sequence[Recording], confirmed_flags: Collection[str], runs: int) -> Iterator[Finding]:
    """Yield a finding for each line at which deterministic mode overrode the script.

    `confirmed_flags` are those that were enforced in `runs` identical runs of the script as written.
    """
    advice = "Change this line, or the option that leads to it, so that it has this effect:"
    overridden = {(event.site, event.switch): event for event in events_in(deterministic, SwitchSet) if event.held}
    for event in overridden.values():
        fix = Fix.python(advice, _enforced_line(event, deterministic[0].run.intervention))
        yield Finding(
            Code.FLAG_OVERRIDDEN,
            Severity.WARNING,
            f"the script {_what_it_sets(event)}",
            evidence=("Deterministic mode ignored this line, so its result is not what the script gives by itself.",),
            fix=replace(fix, confirmed_by=runs if event.switch in confirmed_flags else 0),
        ).at(event.site)


def _what_it_sets(event: SwitchSet) -> str:
    if event.switch != STRICT:
        return f"sets {event.switch} to {event.value}"
    if event.value == "warn_only":
        return "sets warn_only=True, which leaves attention and refused ops nondeterministic"
    return "turns deterministic algorithms off"


def _enforced_line(event: SwitchSet, enforced: Intervention) -> str:
    """The line that sets the switch as the run had it, which the spec's `env` may have chosen."""
    if event.variable:
        return variable_line(event.switch, enforced.variables[event.switch])
    return flag_line(event.switch, enforced.flags[event.switch])


def late_variables(recordings: Sequence[Recording], hash_matters: bool) -> Iterator[Finding]:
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
