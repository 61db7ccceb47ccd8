"""Plan more runs of a mode whose runs agree, if the other mode's suggest that this was luck.

A rare race spares two runs quite often, and a script with only a few possible results gives two runs the same one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpu_repro.compare.agreement import RUNS_AGAINST_LUCK, RunsAgreement
from gpu_repro.compare.difference import Difference
from gpu_repro.compare.divergence import compare
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import Spec


def runs_against_luck(
    mode: Mode, spec: Spec, runs: Mapping[Mode, Sequence[Recording]], agreements: Mapping[Mode, RunsAgreement]
) -> list[Run]:
    """Return the further runs that this mode needs. Without a `budget`, only the required mode gets any."""
    written = agreements[Mode.AS_WRITTEN]
    if any(agreements[one].level != Agreement.BITWISE for one in (mode, Mode.DETERMINISTIC)):
        return []
    made = len(runs[mode]) - (len(spec.seeds) - 1)  # a further seed's first run has none to agree with
    missing = RUNS_AGAINST_LUCK[mode] - made
    if missing <= 0 or not written.level.was_compared or not (spec.budget or spec.require == mode):
        return []
    seed = spec.seeds[0] if written.seed is None else written.seed
    deterministic = by_seed(runs[Mode.DETERMINISTIC])[seed][0]
    repeats = by_seed(runs[Mode.AS_WRITTEN])[seed]
    diverge = written.comparison.first
    firsts = [compare(deterministic, run).first for run in (repeats if diverge else repeats[:1])]
    if not (any(firsts) if mode == Mode.AS_WRITTEN else _kernels_do_not_explain(firsts, diverge)):
        return []
    template = by_seed(runs[mode])[seed][0].run
    return [replace(template, purpose=f"run {spec.repeats + 1 + number}") for number in range(missing)]


def _kernels_do_not_explain(firsts: Sequence[Difference | None], diverge: Difference | None) -> bool:
    """Whether the runs differ in a way that strict kernels would not cure.

    `firsts` are where a deterministic run differs from each run as written, and `diverge` is where those differ.
    Kernels change no batch or initial weight. And where they make runs diverge, strict ones seldom match either run.
    """
    if any(first.is_input for first in firsts if first):
        return True
    return diverge is not None and any(first is None or first.order > diverge.order for first in firsts)
