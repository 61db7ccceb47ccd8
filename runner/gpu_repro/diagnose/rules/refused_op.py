"""`no-deterministic-kernel`: list every op that strict mode refuses, where one crash names only the first."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.diagnose.experiments import Execute
from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import Crashed, OpDiffered, OpRefused
from gpu_repro.probe.protocol.settings import REFUSAL, Instruments, Intervention
from gpu_repro.recording.run_folder import Recording


def list_all(
    strict: Sequence[Recording], as_written: Sequence[Recording], execute: Execute, severity: Severity
) -> list[Finding]:
    """If a deterministic run may have met a refusal, run it again with each refused op let through and recorded."""
    suspect = next((recording for recording in strict if _may_have_refused(recording, as_written)), None)
    if suspect is None:
        return []
    run = suspect.run.plus(Intervention(permit_refused=True))
    run = replace(run, purpose="list refused ops", instruments=Instruments(replay_ops=True))
    return findings_in(execute([run]), severity) or _from_crash(suspect, severity)


def findings_in(recordings: Sequence[Recording], severity: Severity) -> list[Finding]:
    return [
        _from_event(event, recording, severity) for recording in recordings for event in recording.events(OpRefused)
    ]


def _may_have_refused(strict: Recording, as_written: Sequence[Recording]) -> bool:
    """Whether a strict run crashed or was short. A script can catch the refusal and skip the step."""
    if REFUSAL in strict.log_tail:
        return True
    plain = [recording for recording in as_written if recording.run.seed == strict.run.seed and recording.ok]
    if not plain or strict.exit.timed_out:
        return False
    units = {recording.trainer.unit for recording in (*plain, strict) if recording.has_steps}
    return not strict.ok or len(units) > 1 or strict.step_count < min(recording.step_count for recording in plain)


def _finding(op: str, severity: Severity, evidence: Sequence[str], module: str | None = None) -> Finding:
    code, message = Code.NO_DETERMINISTIC_KERNEL, f"{op} has no deterministic version"
    return Finding(code, severity, message, op=op, module=module, evidence=tuple(evidence), fix=Fix(RULE.remedy))


def _from_event(event: OpRefused, recording: Recording, severity: Severity) -> Finding:
    when = ", in the backward pass of this line" if event.backward else ""
    evidence = [f"Strict mode refuses {event.kernel}{when}."]
    if any((other.op, other.site) == (event.op, event.site) for other in recording.events(OpDiffered)):
        evidence.append("Run twice on equal inputs, it gave different outputs.")
    elif recording.run.instruments.replay_ops:
        evidence.append("Run twice on equal inputs, it was not seen to differ.")
    return replace(_finding(event.op, severity, evidence, event.module).at(event.site), library=event.frame)


def _from_crash(strict: Recording, severity: Severity) -> list[Finding]:
    """Read a refusal from the log. The dispatcher does not see one from inside an extension."""
    match = re.search(rf"RuntimeError: (.+?) {REFUSAL}", strict.log_tail)
    if match is None:
        return []
    site = next((crash.site for crash in strict.events(Crashed)), None)
    evidence = "The line is where the error was raised. Later ops may be refused too."
    return [_finding(match[1], severity, [evidence]).at(site)]


RULE = Rule(
    Code.NO_DETERMINISTIC_KERNEL,
    "Strict mode refuses the op, because PyTorch has no deterministic version of it.",
    "One more run keeps strict mode on but lets each refused op through, so that all of them are listed. Each is "
    "run twice to see whether it really differs.",
    "Use another op, or run this one on the CPU. If it cannot affect the result, list it under `allow`: it then "
    "runs natively while everything else stays strict.",
)
