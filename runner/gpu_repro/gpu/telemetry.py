"""What the cards did while runs were timed."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class GpuReading:
    """One card over a short stretch of the wall clock. None is unknown."""

    uuid: str
    began: float
    ended: float
    watts: float | None = None
    watts_limit: float | None = None
    sm_mhz: float | None = None
    throttle_bits: int = 0
    utilisation: float | None = None
    sm_activity: float | None = None
    tensor_activity: float | None = None


@dataclass(frozen=True)
class GpuLog:
    samples: tuple[GpuReading, ...] = ()
    other_activity: tuple[tuple[str, float], ...] = ()  # a card, and how busy it was while all our runs were still
    unknown: str | None = None  # why there is no SM and tensor activity

    @staticmethod
    def merged(logs: Sequence["GpuLog"]) -> "GpuLog":
        """Join the logs of several runs. Runs that overlapped have the same readings, which count once."""
        samples = sorted({sample for log in logs for sample in log.samples}, key=lambda s: (s.began, s.uuid))
        other_activity = sorted({seen for log in logs for seen in log.other_activity})
        return GpuLog(tuple(samples), tuple(other_activity), next((log.unknown for log in logs if log.unknown), None))
