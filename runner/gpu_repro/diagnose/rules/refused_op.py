"""List every op that strict mode refuses, where one crash names only the first."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.diagnose.experiments import Execute
from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.runs import Run
from gpu_repro.probe.sources.switches import REFUSAL
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.process_record import Note
from gpu_repro.recording.run_folder import Recording

CODE = Code.NO_DETERMINISTIC_KERNEL
IN_BACKWARD = ", in the backward pass of this line"
ADVICE = "Use another op, or run this one on the CPU. If it cannot affect the result, list it under `allow`."


def may_have_refused(strict: Recording, as_written: Sequence[Recording]) -> bool:
    """A script can catch the refusal and skip the step, so a short run is as suspect as a crash."""
    if REFUSAL in strict.log_tail:
        return True
    sound = [r for r in as_written if r.run.seed == strict.run.seed and not trouble_with(r)]
    if not sound or strict.timed_out:
        return False
    units = {result.trainers[0].unit for result in (*sound, strict) if result.trainers}
    return bool(trouble_with(strict)) or len(units) > 1 or strict.step_count < min(r.step_count for r in sound)


def permitting(run: Run, purpose: str) -> Run:
    return replace(run, purpose=purpose, changes=replace(run.changes, permit_refused=True))


def survey(strict: Recording, execute: Execute, severity: Severity) -> list[Finding]:
    run = permitting(strict.run, "list refused ops")
    surveyed = execute([replace(run, changes=replace(run.changes, twin=True), timed=False)])
    return refused_in(surveyed, severity) or _from_crash(strict, severity)


def refused_in(results: Sequence[Recording], severity: Severity) -> list[Finding]:
    return [_finding(note, result, severity) for result in results for note in result.notes("refused")]


def _finding(note: Note, result: Recording, severity: Severity) -> Finding:
    evidence = [f"Strict mode refuses {note.value}{IN_BACKWARD if note.detail['backward'] else ''}."]
    if any((other.what, other.site) == (note.what, note.site) for other in result.notes("differs")):
        evidence.append("Run twice on equal inputs, it gave different outputs.")
    elif result.run.changes.twin:
        evidence.append("Run twice on equal inputs, it was not seen to differ.")
    message = f"{note.what} has no deterministic version"
    module = note.detail["module"]
    return Finding(
        CODE, severity, message, op=note.what, module=module, evidence=tuple(evidence), fix=Fix(ADVICE), **at(note.site)
    )


def _from_crash(strict: Recording, severity: Severity) -> list[Finding]:
    """For a refusal that the dispatcher does not see, as one from inside an extension."""
    match = re.search(rf"RuntimeError: (.+?) {REFUSAL}", strict.log_tail)
    if match is None:
        return []
    site = next((note.site for note in strict.notes("crash")), None)
    evidence = "The line is where the error was raised. Later ops may be refused too."
    message = f"{match[1]} has no deterministic version"
    return [Finding(CODE, severity, message, op=match[1], evidence=(evidence,), fix=Fix(ADVICE), **at(site))]
