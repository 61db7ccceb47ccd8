"""Write values for people. An unknown value becomes an empty string, which the layout then leaves out."""

import itertools
from collections.abc import Iterable, Sequence

from gpu_repro.model.enums import Agreement
from gpu_repro.model.report import Cost

MAX_METRIC_COLUMNS = 4  # a project may log dozens
MAX_METRIC_WIDTH = 56  # characters, for all those columns


def spaced(value: str) -> str:
    """Write a mode or an agreement as words: "as written"."""
    return value.replace("-", " ")


def joined(separator: str, parts: Iterable[str | None]) -> str:
    """Join the parts that are not empty."""
    return separator.join(part for part in parts if part)


def metric_columns(names: Sequence[str]) -> list[str]:
    """Return the first few metrics: as many as a table has room for, and at least one."""
    widths = itertools.accumulate(len(name) + 6 for name in names[:MAX_METRIC_COLUMNS])
    return list(names[: max(sum(width <= MAX_METRIC_WIDTH for width in widths), 1)])


def milliseconds(ms: float | None) -> str:
    """Write a duration, with fewer decimals the longer it is."""
    if ms is None:
        return ""
    if ms >= 100:
        return f"{ms:.0f} ms"
    return f"{ms:.1f} ms" if ms >= 1 else f"{ms:.2f} ms"


def amount(value: float | None, unit: str = "") -> str:
    """Write three significant digits, or a large number in full: 4.2, 1,980."""
    if value is None:
        return ""
    return f"{value:,.0f}{unit}" if 100 <= value < 1e12 else f"{value:.3g}{unit}"


def memory(size: int | None) -> str:
    """Write a number of bytes in GiB or MiB."""
    if size is None:
        return ""
    return amount(size / 2**30, " GiB") if size >= 2**30 else amount(size / 2**20, " MiB")


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def cost_text(cost: Cost | None, inconclusive: str | None = None) -> str:
    """Write a cost, or in its place the reason why it is inconclusive."""
    if inconclusive:
        return f"{Agreement.INCONCLUSIVE}: {inconclusive.removesuffix('.')}"
    return "" if cost is None else str(cost)
