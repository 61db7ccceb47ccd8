"""`output-differs`: runs print different results, although all that we compare is identical."""

from collections.abc import Sequence

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.logs import PrintedDifference, compare_logs
from gpu_repro.compare.policy import Policy
from gpu_repro.diagnose.rule import Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.run_folder import by_seed
from gpu_repro.spec.model import Spec
from gpu_repro.util.text import some

ADVICE = (
    "Declare it under `metrics` with a `pattern`. It then counts, and the check looks for the cause. "
    "If it is no result, add this to the spec:"
)


def investigate(spec: Spec, compared: ComparedRuns) -> tuple[list[Finding], list[NotCompared]]:
    """Read the logs of the modes whose runs are identical. Returns at most one finding, and what did not count."""
    not_compared: list[NotCompared] = []
    if compared.agreements[spec.require].level != Agreement.BITWISE:
        return [], not_compared
    for mode in sorted(DECIDING_MODES, key=lambda mode: mode != spec.require):
        if compared.agreements[mode].level != Agreement.BITWISE:
            continue
        seeds = by_seed(compared.usable(mode)).values()
        evidence = [item for repeats in seeds for item in compare_logs(*repeats, policy=Policy(spec.ignore))]
        not_compared += [item for item in evidence if isinstance(item, NotCompared)]
        if differences := [item for item in evidence if isinstance(item, PrintedDifference)]:
            return [_finding(mode, differences)], not_compared
    return [], not_compared


def _finding(mode: Mode, differences: Sequence[PrintedDifference]) -> Finding:
    ours, theirs = differences[0]
    labels = list(dict.fromkeys(difference.ours.label for difference in differences))
    runs = "runs as written" if mode == Mode.AS_WRITTEN else f"runs in {mode} mode"
    message = f"{runs} print different numbers for {some(labels)}, and nothing that we compare differs"
    return Finding(
        Code.OUTPUT_DIFFERS,
        Severity.WARNING,
        message,
        evidence=(f"One run: {ours.excerpt()}", f"Another: {theirs.excerpt()}"),
        fix=Fix.ignore(ADVICE, differences[0].what),
    )


RULE = Rule(
    Code.OUTPUT_DIFFERS,
    "A printed result differs between runs, and nothing that we compare does. The script computes it where we "
    "cannot see, such as from a random sample of its predictions. A warning, because a label is only a guess.",
    "The logs of identical runs are searched for numbers that are labelled like a loss, an accuracy, a reward or "
    "another result. Timings, progress bars and the order of lines do not count, nor does a log that only goes "
    "further.",
    "Declare it under `metrics` with a `pattern`, so that it counts and its cause is looked for. If it is no "
    "result, name its label under `ignore`.",
)
