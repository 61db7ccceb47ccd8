"""Look for the cause in the user's Python: among the sources that we know, and then by the values of its lines."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.compare.line_values import find_origin
from gpu_repro.diagnose.ablation import ablate
from gpu_repro.diagnose.experiments import Experiment
from gpu_repro.diagnose.rule import Cause, Divergence, Rule
from gpu_repro.probe.protocol.settings import Instruments


def trace(divergence: Divergence, controlled: Sequence[Cause] = ()) -> Experiment:
    setup = divergence.tracing(Instruments(trace_python=True)).plus(*(suspect.control for suspect in controlled))
    return divergence.experiment(setup, "follow the script's lines", runs=2)


def investigate(divergence: Divergence, rules: Sequence[Rule], disproved: Sequence[Cause]) -> list[Cause]:
    experiments = divergence.experiments
    if not (traced := experiments.run(trace(divergence))):
        divergence.doubts.append("The runs that were to follow the script's lines failed.")
        return []
    found = [(rule, suspect) for rule in rules if rule.suspects for suspect in rule.suspects(traced)]
    found = [pair for pair in found if pair[1].control not in [cause.control for cause in disproved]]
    found = [(rule, replace(suspect, survives_strict=True)) for rule, suspect in found]
    likely, every = [suspect for rule, suspect in found if not rule.is_last_resort], [suspect for _, suspect in found]
    with_traced = replace(divergence, runs=[*divergence.runs, *traced])
    if likely and (causes := ablate(with_traced, likely)):
        return causes
    last = trace(
        divergence, every
    )  # with the clock and the RNGs controlled, a run's name is no longer among what varies
    if len(every) > len(likely) and (causes := ablate(with_traced, every, last.setup.instruments)):
        return causes
    pair = experiments.differing_pair(last if experiments.run(last) else trace(divergence))
    if not pair or (origin := find_origin(*pair)) is None:
        return []
    answers = (list(rule.recognise(divergence, origin)) for rule in rules if rule.recognise)
    nearby = [one.finding for one in likely if not one.finding.site or origin.line.holds(one.finding.site)]
    hints = [f"We also saw that {finding.message}, but controlling that was not enough." for finding in nearby]
    return [cause.with_evidence(*hints) for cause in next(filter(None, answers), [])]
