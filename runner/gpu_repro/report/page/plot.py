"""Axes, lines and intervals as SVG."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpu_repro.report.page.tags import Content, Markup, tag
from gpu_repro.util.text import shorten

WIDTH, HEIGHT = 480, 190
LEFT, RIGHT, TOP, BOTTOM = 56, 18, 10, 24
ROW = 24
LARGEST = 1e150  # differences and products of anything smaller are finite

Point = tuple[float, float | None]


@dataclass(frozen=True)
class Series:
    style: str  # classes of the style sheet
    title: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Row:
    label: str
    style: str
    centre: float | None
    interval: tuple[float, float] | None = None
    dots: Sequence[float] = ()


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # in pixels
    end: float
    is_log: bool = False

    def __call__(self, value: float) -> float:
        return self._pixel(math.log10(value) if self.is_log else value)

    def _pixel(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.low) / (self.high - self.low)

    def ticks(self, fewest_apart: float = 0) -> list[tuple[float, str]]:
        """Round numbers, each with its pixel."""
        rough = max((self.high - self.low) / 5, 1 if self.is_log else fewest_apart)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(self._pixel(value), f"1e{value:.0f}" if self.is_log else _label(value)) for value in values]


def _label(value: float) -> str:
    return f"{value / 1000:.6g}k" if 10_000 <= value < 1e9 else f"{value:.7g}"


def _axis(values: Iterable[float], start: float, end: float, is_log: bool = False, margin: float = 0.06) -> Axis:
    scaled = [math.log10(value) if is_log else value for value in values]
    low, high = min(scaled), max(scaled)
    if is_log:
        return Axis(math.floor(low), math.floor(high) + 1, start, end, True)
    is_flat = high - low <= max(1e-6 * abs(high), 1e-200)
    room = max(abs(high) * 0.05, 1e-3) if is_flat else (high - low) * margin
    return Axis(low - room, high + room, start, end)


def _fits(value: float | None, is_log: bool = False) -> bool:
    return value is not None and abs(value) < LARGEST and (value > 0 or not is_log)


def lines(series: Sequence[Series], label: str, is_log: bool = False, joined: bool = True) -> Markup | None:
    """A value that the scale cannot show leaves a hole in its line."""

    def shown(point: Point) -> bool:
        return _fits(point[0]) and _fits(point[1], is_log)

    if not (points := [point for one in series for point in one.points if shown(point)]):
        return None
    across = _axis((x for one in series for x, _ in one.points if _fits(x)), LEFT, WIDTH - RIGHT, margin=0.01)
    up = _axis((y or 0 for _, y in points), HEIGHT - BOTTOM, TOP, is_log)
    marks: list[Content] = [_grid_across(across, HEIGHT, fewest_apart=1)]
    for y, text in up.ticks():
        marks += [tag("path.grid", d=f"M{LEFT} {y:.0f}H{WIDTH - RIGHT}"), tag("text.end", text, x=LEFT - 6, y=y + 4)]
    for one in series:
        parts = [list(part) for is_shown, part in itertools.groupby(one.points, shown) if is_shown]
        strokes = [part for part in parts if joined and len(part) > 1]
        dots = [[point] for part in parts if not joined or len(part) == 1 for point in part]
        for kind, pieces in (("line", strokes), ("line.dots", dots)):
            # `h0` draws a point that stands alone.
            path = "".join("M" + " ".join(f"{across(x):.1f} {up(y or 0):.1f}" for x, y in p) + "h0" for p in pieces)
            marks.append(tag(f"path.{kind}.{one.style}", tag("title", one.title), d=path) if path else None)
    return _svg(label, HEIGHT, marks)


def intervals(rows: Sequence[Row], label: str, zero: bool = False, left: int = 110) -> Markup | None:
    def numbers(row: Row) -> list[float]:
        return [value for value in (row.centre, *(row.interval or ()), *row.dots) if value is not None]

    if not (rows := [row for row in rows if numbers(row) and all(map(_fits, numbers(row)))]):
        return None
    height = TOP + ROW * len(rows) + BOTTOM
    across = _axis([*(value for row in rows for value in numbers(row)), *[0.0] * zero], left, WIDTH - RIGHT)
    marks: list[Content] = [_grid_across(across, height)]
    marks.append(tag("path.zero", d=f"M{across(0):.0f} {TOP}V{height - BOTTOM}") if zero else None)
    for index, row in enumerate(rows):
        y = TOP + ROW * (index + 0.5)
        marks.append(tag("text.end", tag("title", row.label), shorten(row.label, left // 6), x=left - 8, y=y + 4))
        if row.interval:
            marks.append(
                tag(f"path.band.{row.style}", d=f"M{across(row.interval[0]):.1f} {y}H{across(row.interval[1]):.1f}")
            )
        if row.centre is not None:
            marks.append(tag(f"path.line.centre.{row.style}", d=f"M{across(row.centre):.1f} {y - 7}v14"))
        if row.dots:
            marks.append(tag(f"path.line.dots.{row.style}", d="".join(f"M{across(dot):.1f} {y}h0" for dot in row.dots)))
    return _svg(label, height, marks)


def _grid_across(axis: Axis, height: int, fewest_apart: float = 0) -> Content:
    return [
        [tag("path.grid", d=f"M{x:.0f} {TOP}V{height - BOTTOM}"), tag("text", text, x=x, y=height - 8)]
        for x, text in axis.ticks(fewest_apart)
    ]


def _svg(label: str, height: int, marks: Content) -> Markup:
    return tag("svg", marks, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=label)
