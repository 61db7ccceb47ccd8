"""Gather the evidence on one case: its planned runs, and the follow-ups that they call for."""

from dataclasses import replace

from gpu_repro.analysis.agreement import REFUSED, Agreement, agreement_of
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.analysis.verdict import allowance_for
from gpu_repro.diagnose import refusals
from gpu_repro.diagnose.diagnosis import diagnose
from gpu_repro.diagnose.lab import Execute
from gpu_repro.modes import AS_WRITTEN, DETERMINISTIC, MODES
from gpu_repro.plan import Case, Run, runs_of
from gpu_repro.report.model import ERROR, WARNING, Finding
from gpu_repro.results import Result
from gpu_repro.spec.model import Spec


def examine(spec: Spec, case: Case, start: Execute) -> Evidence:
    every_run: list[Result] = []

    def execute(run: Run) -> Result:
        every_run.append(start(run))
        return every_run[-1]

    planned = runs_of(spec, case)
    compared = _run_planned(planned, execute)
    refused = _refused_ops(spec, compared, execute)
    if refused and _all_allowed(spec, refused):
        permitted = [
            refusals.permitting(run, f"{run.purpose}, allowed ops") for run in planned if run.mode == DETERMINISTIC
        ]
        compared[DETERMINISTIC] = _run_planned(permitted, execute)[DETERMINISTIC]
        refused += refusals.refused_in(compared[DETERMINISTIC], _severity(spec))
    modes = {
        mode: Agreement(REFUSED)
        if mode == DETERMINISTIC and not _all_allowed(spec, refused)
        else agreement_of(spec, results)
        for mode, results in compared.items()
    }
    evidence = Evidence(case, compared, modes, tuple(refused))
    findings = (*refused, *diagnose(spec, evidence, execute))
    return replace(evidence, findings=findings, every_run=tuple(every_run))


def _run_planned(runs: list[Run], execute: Execute) -> dict[str, list[Result]]:
    """A mode is given up at its first failure: more runs would only repeat it."""
    results: dict[str, list[Result]] = {mode: [] for mode in MODES}
    for run in runs:
        earlier = results[run.mode]
        if not earlier or not trouble_with(earlier[-1]):
            earlier.append(execute(run))
    return results


def _severity(spec: Spec) -> str:
    return ERROR if spec.require == DETERMINISTIC else WARNING


def _refused_ops(spec: Spec, compared: dict[str, list[Result]], execute: Execute) -> list[Finding]:
    suspects = (r for r in compared[DETERMINISTIC] if refusals.may_have_refused(r, compared[AS_WRITTEN]))
    suspect = next(suspects, None)
    return refusals.survey(suspect, execute, _severity(spec)) if suspect else []


def _all_allowed(spec: Spec, refused: list[Finding]) -> bool:
    return all(allowance_for(finding.code, finding.op, spec.allow) for finding in refused)
