"""`output-differs`: runs print or write different results, although all that we compare is identical."""

from collections.abc import Sequence

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.logs import THE_LOG, PrintedDifference, compare_logs
from gpu_repro.compare.other_files import WrittenDifference, compare_files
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
    "Declare it under {}. It then counts, and the check looks for the cause. If it is no result, add this to the spec:"
)


def investigate(spec: Spec, compared: ComparedRuns) -> tuple[list[Finding], list[NotCompared]]:
    """Read the logs and other files of the modes whose runs are identical. Returns findings, and what did not count."""
    not_compared: list[NotCompared] = []
    if compared.agreements[spec.require].level != Agreement.BITWISE:
        return [], not_compared
    for mode in sorted(DECIDING_MODES, key=lambda mode: mode != spec.require):
        if compared.agreements[mode].level != Agreement.BITWISE:
            continue
        seeds, policy = by_seed(compared.usable(mode)).values(), Policy(spec.ignore)
        in_logs = [item for repeats in seeds for item in compare_logs(*repeats, policy=policy)]
        in_files = [item for repeats in seeds for item in compare_files(*repeats, policy=policy)]
        listed = {item.what: item for item in (*in_logs, *in_files, *not_compared) if isinstance(item, NotCompared)}
        not_compared = list(listed.values())
        runs = "runs as written" if mode == Mode.AS_WRITTEN else f"runs in {mode} mode"
        printed = [item for item in (*in_logs, *in_files) if isinstance(item, PrintedDifference)]
        written = [item for item in in_files if isinstance(item, WrittenDifference)]
        if printed or written:
            findings = [_printed(runs, printed)] if printed else []
            return findings + ([_written(runs, written)] if written else []), not_compared
    return [], not_compared


def _printed(runs: str, differences: Sequence[PrintedDifference]) -> Finding:
    ours, theirs, source = differences[0]
    where, keys = ("", "a `pattern`") if source == THE_LOG else (f" in {source}", "a `file` and a `pattern`")
    labels = list(dict.fromkeys(difference.ours.label for difference in differences if difference.source == source))
    message = f"{runs} print different numbers for {some(labels)}{where}, and nothing that we compare differs"
    return Finding(
        Code.OUTPUT_DIFFERS,
        Severity.WARNING,
        message,
        evidence=(f"One run: {ours.excerpt()}", f"Another: {theirs.excerpt()}"),
        fix=Fix.ignore(ADVICE.format(f"`metrics` with {keys}"), differences[0].what),
    )


def _written(runs: str, differences: Sequence[WrittenDifference]) -> Finding:
    files = some(list(dict.fromkeys(difference.description for difference in differences)))
    message = f"{runs} write different values to {files}, and nothing that we compare differs"
    fix = Fix.ignore(ADVICE.format("`outputs`"), differences[0].name)
    return Finding(Code.OUTPUT_DIFFERS, Severity.WARNING, message, fix=fix)


RULE = Rule(
    Code.OUTPUT_DIFFERS,
    "A result that the script prints, or writes to a file that the spec does not name, differs between runs, and "
    "nothing that we compare does. The script computes it where we cannot see, such as from a random sample of its "
    "predictions. A warning, because a label or a name is only a guess.",
    "The logs of identical runs are searched for numbers that are labelled like a loss, an accuracy, a reward or "
    "another result. Timings, progress bars and the order of lines do not count, nor does a log that only goes "
    "further. Text files are read in the same way. Other files are searched for arrays, and for values that are named "
    "like results or predictions.",
    "Declare it under `metrics` or `outputs`, so that it counts and its cause is looked for. If it is no result, name "
    "its label or its file under `ignore`.",
)
