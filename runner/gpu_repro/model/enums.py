"""The closed sets of values in a report. Each member's value is what report.json holds."""

from collections.abc import Iterable

from gpu_repro.probe.protocol import StrEnum


class Verdict(StrEnum):
    """The answer for a case, or for a whole check."""

    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"  # we could not tell

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.ERROR: 2}[self]

    @staticmethod
    def overall(verdicts: Iterable["Verdict"]) -> "Verdict":
        """Combine the verdicts of several cases. A failure outranks an error, and no verdict at all is an error."""
        seen = set(verdicts)
        if Verdict.FAIL in seen:
            return Verdict.FAIL
        return Verdict.PASS if seen == {Verdict.PASS} else Verdict.ERROR


class Severity(StrEnum):
    """How much a finding or a problem matters, most severe first. Only an error changes the verdict."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """A sort key that puts the most severe first."""
        return list(Severity).index(self)


class Agreement(StrEnum):
    """How well the runs of one mode, or of two commits, agree. Best first."""

    BITWISE = "bitwise"
    WITHIN_TOLERANCE = "within-tolerance"
    DIVERGED = "diverged"
    REFUSED = "refused"  # strict mode refused an op
    ERROR = "error"  # a run failed
    INCONCLUSIVE = "inconclusive"  # only against a base commit

    @property
    def agrees(self) -> bool:
        return self in (Agreement.BITWISE, Agreement.WITHIN_TOLERANCE)

    @property
    def was_compared(self) -> bool:
        """Whether the runs finished and could be compared, whatever the result."""
        return self.agrees or self == Agreement.DIVERGED

    @property
    def rank(self) -> int:
        """A sort key that puts the best first."""
        return list(Agreement).index(self)


class Mode(StrEnum):
    """Which determinism switches a run has. `plan/modes.py` lists the switches of each."""

    AS_WRITTEN = "as-written"
    DETERMINISTIC = "deterministic"
    LEAN = "lean"

    @property
    def decides(self) -> bool:
        """Whether a spec can require this mode. Lean mode runs only on a GPU, and never decides the verdict."""
        return self != Mode.LEAN


DECIDING_MODES = tuple(mode for mode in Mode if mode.decides)


class RunOutcome(StrEnum):
    """How a run ended."""

    FINISHED = "finished"
    STOPPED = "stopped"  # by the spec's `steps`
    FAILED = "failed"
