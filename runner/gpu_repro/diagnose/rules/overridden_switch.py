"""`flag-overridden`: the script turns a determinism switch off."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.rule import Cause, Changes, Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.patch.changes import SetSwitch
from gpu_repro.plan.recipe_lines import flag_line, variable_line
from gpu_repro.probe.protocol.events import SwitchSet
from gpu_repro.probe.protocol.settings import STRICT, Intervention
from gpu_repro.recording.run_folder import Recording, events_in

ADVICE = "Change this line, or the option that leads to it, so that it has this effect:"
IGNORED = "Deterministic mode ignored this line, so its result is not what the script gives by itself."


def causes_in(deterministic: Sequence[Recording]) -> Iterator[Cause]:
    """Yield a cause for each line at which deterministic mode overrode the script."""
    overridden = {(event.site, event.switch): event for event in events_in(deterministic, SwitchSet) if event.held}
    for event in overridden.values():
        line = _enforced_line(event, deterministic[0].run.intervention)
        finding = RULE.finding(f"the script {_what_it_sets(event)}", Fix.python(ADVICE, line), event, IGNORED)
        yield Cause(finding, fixes=((SetSwitch(event.site, line),),) if event.site else ())


def changes(deterministic: Sequence[Recording]) -> Changes:
    """Return the edits without which the script would undo a patch that turns strict mode on."""
    return tuple(change for cause in causes_in(deterministic) for fix in cause.fixes for change in fix)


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


RULE = Rule(
    Code.FLAG_OVERRIDDEN,
    "The script turns off a determinism switch. Deterministic mode enforced the switch anyway, so that mode's "
    "result is not what the script gives by itself.",
    "Calls that set a switch are recorded with their line.",
    "Change or remove that line. `warn_only=True` counts, because it leaves attention nondeterministic.",
)
