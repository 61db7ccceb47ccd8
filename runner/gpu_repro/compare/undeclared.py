"""List what differs in the logs and the other files of two runs that are no repeats of each other.

They are of two commits or two cases, or one was resumed. Such runs may log at other steps and write their settings, so
even a value that is named like a result gets no warning.
"""

from collections.abc import Iterator, Sequence

from gpu_repro.compare.logs import UNKNOWN_LABEL, PrintedDifference, compare_logs
from gpu_repro.compare.other_files import UNDECLARED, WrittenDifference, compare_files
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.run_folder import Recording


def differences_from(
    other: Recording, repeats: Sequence[Recording], policy: Policy, since: float = 0
) -> list[NotCompared]:
    """List what differs between a run and the first of `repeats`, apart from what differs among those too.

    A file that the first of them wrote before the time `since` need not be written by the other run.
    """
    varying = {item.what for item in _listed(repeats, policy, 0)}
    return [item for item in dict.fromkeys(_listed([repeats[0], other], policy, since)) if item.what not in varying]


def _listed(runs: Sequence[Recording], policy: Policy, since: float) -> Iterator[NotCompared]:
    for item in (*compare_logs(*runs, policy=policy), *compare_files(*runs, policy=policy, since=since)):
        if isinstance(item, PrintedDifference):
            yield NotCompared(item.what, UNKNOWN_LABEL)
        else:
            yield NotCompared(item.description, UNDECLARED) if isinstance(item, WrittenDifference) else item
