"""What the GPUs did while runs were timed, as run.json stores it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class GpuReading:
    """One GPU's power, clock and activity over a short interval of wall time. None means unknown."""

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
    """All readings that were taken during a run."""

    samples: tuple[GpuReading, ...] = ()
    other_activity: tuple[tuple[str, float], ...] = ()  # a GPU's UUID, and how busy it was while our runs were idle
    unknown: str | None = None  # why there is no SM and tensor activity

    @staticmethod
    def merged(logs: Sequence["GpuLog"]) -> "GpuLog":
        """Join the logs of several runs. A reading counts once, even if its log is given twice."""
        samples = sorted({sample for log in logs for sample in log.samples}, key=lambda s: (s.began, s.uuid))
        other_activity = sorted({seen for log in logs for seen in log.other_activity})
        return GpuLog(tuple(samples), tuple(other_activity), next((log.unknown for log in logs if log.unknown), None))
