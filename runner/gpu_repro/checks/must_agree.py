"""`must_agree`: do cases that differ only in settings which must not matter give the same result?"""

import contextlib
from dataclasses import replace

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.compare import undeclared
from gpu_repro.compare.agreement import RunsAgreement, agreement_of
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.likely_line import likely_line
from gpu_repro.compare.loss_gap import loss_gap
from gpu_repro.compare.policy import Policy
from gpu_repro.diagnose.experiments import needs_whole_runs
from gpu_repro.errors import Unfinished
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Agreement, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.settings import Instruments, StepUnit
from gpu_repro.recording.run_folder import Recording, by_seed

OTHER_DATA = (
    "Give each DataLoader a `generator` of its own, as each pass over one draws from the global generator. Seed each "
    "sample's random draws from its index and the epoch, and not from its worker. An IterableDataset's order "
    "depends on the number of workers, and each of them gives all of it unless you split it."
)
SAME_LOSSES = (
    "The losses are identical, so it is in something that training does not read, such as running statistics or an "
    "evaluation."
)
ROUNDING = "Keep the setting fixed where bits matter, or give the spec a `tolerance`."


class CasesAgree(Check):
    """Each case is compared with the first of its group whose own runs agree."""

    def applies(self, case: CaseContext) -> bool:
        return _repeats_itself(case) and any(map(_repeats_itself, case.alike))

    def run(self, case: CaseContext) -> Outcome:
        spec, other = case.spec, next(filter(_repeats_itself, case.alike))
        name = other.case.name
        pairs = {seed: (runs[0], _runs(other)[seed][0]) for seed, runs in _runs(case).items()}
        policy = Policy(spec.ignore, sides_differ=True, across_cases=True)
        agreement = agreement_of(spec, [one for pair in pairs.values() for one in pair], policy)
        own = [item for one in (case, other) for item in one.compared.agreements[spec.require].not_compared]
        listed = list(agreement.not_compared)
        if agreement.level == Agreement.BITWISE:
            for seed, repeats in _runs(case).items():
                listed += undeclared.differences_from(pairs[seed][1], repeats, policy)
        left_out = [NotCompared(f"{i.what}, against {name}", i.why) for i in dict.fromkeys(listed) if i not in own]
        if agreement.level == Agreement.ERROR:
            message = f"This case could not be compared with {name}. {agreement.problems[0].message}"
            return Outcome(problems=[Problem(message, agreement.problems[0].advice)])
        fields = CaseFields(agrees_with=name if agreement.level.agrees else None)
        if agreement.seed is None or (first := agreement.comparison.first) is None:
            return Outcome(fields=fields, not_compared=left_out)
        finding = _finding(name, agreement, first, *pairs[agreement.seed])
        if not agreement.level.agrees and spec.environments == other.spec.environments:
            with contextlib.suppress(Unfinished):
                finding = _at_likely_line(finding, case, first, *pairs[agreement.seed])
        return Outcome([finding], fields=fields, not_compared=left_out)


def _repeats_itself(case: CaseContext) -> bool:
    return case.compared.agreements[case.spec.require].level.agrees


def _runs(case: CaseContext) -> dict[int, list[Recording]]:
    return by_seed(case.compared.runs[case.spec.require])


def _finding(name: str, agreement: RunsAgreement, first: Difference, ours: Recording, theirs: Recording) -> Finding:
    inputs, gap = agreement.comparison.inputs, loss_gap(ours, theirs)
    if inputs:
        size, advice = f"That is no rounding: they differ in {inputs.describe()}.", CASES_DIFFER.remedy
        advice = OTHER_DATA if inputs.part == Aspect.BATCH else advice
    elif gap is None:
        size, advice = "", CASES_DIFFER.remedy
    elif not gap.relative and first.part != Aspect.GRADIENTS:
        size, advice = SAME_LOSSES, CASES_DIFFER.remedy
    else:
        size, advice = gap.sentence(), ROUNDING if gap.is_rounding else CASES_DIFFER.remedy
    tolerated = "The spec's tolerance covers it." if agreement.level.agrees else ""
    if agreement.not_tolerated:
        tolerated = f"The spec's tolerance does not cover it: {agreement.not_tolerated}."
    return Finding(
        Code.CASES_DIFFER,
        Severity.NOTE if agreement.level.agrees else Severity.ERROR,
        f"the result differs from that of {name} {first.where()}",
        evidence=tuple(filter(None, (size, tolerated))),
        fix=None if agreement.level.agrees else Fix(advice),
    )


def _at_likely_line(finding: Finding, case: CaseContext, first: Difference, *pair: Recording) -> Finding:
    """Follow the script's lines under both settings. The other case's values run as one of this case's runs."""
    unit = pair[0].trainer.unit if pair[0].has_steps else None
    traced = replace(
        pair[0].run,
        purpose="follow the script's lines",
        instruments=Instruments(trace_python=True, focus=first.step, unit=unit or StepUnit.OPTIMIZER),
        steps=pair[0].run.steps if needs_whole_runs(first) else first.overall_step + 1,
    )
    theirs = replace(traced, case=replace(traced.case, values=pair[1].run.case.values))
    runs = case.follow_up([traced, replace(theirs, purpose="follow the other case's lines")])
    if len(runs) < 2 or not all(run.ok for run in runs) or not (found := likely_line(runs[0], runs[1], first)):
        return finding
    line, why = found
    evidence = (f"This is the likely line: {why}.", *finding.evidence)
    return replace(finding.at(line.site), evidence=evidence, library=line.called)


CASES_DIFFER = Explanation(
    Code.CASES_DIFFER,
    "Two cases that differ only in the keys under `must_agree` give different results.",
    "Their runs in the required mode are compared, seed by seed. Two more runs follow the script's lines under both "
    "settings. The line is observed, and not confirmed by an experiment.",
    "Look at what the setting changes: draws from a generator that training uses too, a model that stays in "
    "evaluation mode, or statistics that are updated twice.",
)
