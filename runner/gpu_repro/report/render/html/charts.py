"""Draw a chart's plots as inline SVG."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpu_repro.model.enums import Mode
from gpu_repro.report.blocks import Chart, Interval, IntervalPlot, LinePlot, Series
from gpu_repro.report.formatting import spaced
from gpu_repro.report.render.html.tags import Content, Markup, optional_tag, tag
from gpu_repro.util.text import shorten, some

# In pixels.
WIDTH, HEIGHT = 480, 190
LEFT, RIGHT, TOP, BOTTOM = 56, 18, 10, 24
ROW_HEIGHT, CHARACTER_WIDTH = 24, 6
MIN_LABEL_WIDTH, MAX_LABEL_WIDTH = 110, 250

LARGEST_VALUE = 1e150  # differences and products of anything smaller are finite


@dataclass(frozen=True)
class Axis:
    """A scale from values to pixels. On a log axis, `low` and `high` are exponents of ten."""

    low: float
    high: float
    start: float  # in pixels
    end: float
    is_log: bool = False

    def pixel(self, value: float) -> float:
        return self._interpolate(math.log10(value) if self.is_log else value)

    def _interpolate(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.low) / (self.high - self.low)

    def ticks(self, min_step: float = 0) -> list[tuple[float, str]]:
        """Return the pixels and labels of about five round values."""
        rough = max((self.high - self.low) / 5, 1 if self.is_log else min_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(self._interpolate(value), self._label(value)) for value in values]

    def _label(self, value: float) -> str:
        if self.is_log:
            return f"1e{value:.0f}"
        return f"{value / 1000:.6g}k" if 10_000 <= value < 1e9 else f"{value:.7g}"


def figure(chart: Chart) -> Markup | None:
    """Draw a chart with its caption and a legend of its lines. None if it has no value that can be plotted."""
    pictures, modes = [], []
    for plot in chart.plots:
        if isinstance(plot, LinePlot):
            pictures.append(_line_plot(plot, chart.title))
            modes += [series.mode for series in plot.series]
        else:
            pictures.append(_interval_plot(plot, chart.title))
    if not any(pictures):
        return None
    keys = [tag(f"span.key.{_colour(mode)}", spaced(mode)) for mode in dict.fromkeys(modes)]
    return tag("figure", tag("figcaption", chart.title), pictures, optional_tag("p.legend", keys, chart.note))


def _colour(mode: str | None) -> str:
    """Return the class that has a mode's colour. A stored report may name any mode."""
    return str(mode) if mode in tuple(Mode) else "other"


def _axis(values: Iterable[float], start: float, end: float, is_log: bool = False, margin: float = 0.06) -> Axis:
    """Make an axis that spans the values with a margin, or in whole decades. It has a length even if all are equal."""
    scaled = [math.log10(value) if is_log else value for value in values]
    low, high = min(scaled), max(scaled)
    if is_log:
        return Axis(math.floor(low), math.floor(high) + 1, start, end, is_log)
    is_flat = high - low <= max(1e-6 * abs(high), 1e-200)
    room = max(abs(high) * 0.05, 1e-3) if is_flat else (high - low) * margin
    return Axis(low - room, high + room, start, end)


def _can_plot(value: float, is_log: bool = False) -> bool:
    return abs(value) < LARGEST_VALUE and (value > 0 or not is_log)


def _segments(series: Series, is_log: bool) -> list[list[tuple[float, float]]]:
    """Split a series at the points that cannot be plotted, so that each leaves a hole in the line."""
    segments: list[list[tuple[float, float]]] = [[]]
    for x, y in series.points:
        if y is not None and _can_plot(x) and _can_plot(y, is_log):
            segments[-1].append((x, y))
        else:
            segments.append([])
    return [segment for segment in segments if segment]


def _line_plot(plot: LinePlot, title: str) -> Markup | None:
    """Draw each series as lines, and as dots where a point has no neighbour."""
    segmented = [(series, _segments(series, plot.is_log)) for series in plot.series]
    ys = [y for _, segments in segmented for _, y in itertools.chain(*segments)]
    if not ys:
        return None
    xs = [x for series in plot.series for x, _ in series.points if _can_plot(x)]
    x_axis = _axis(xs, LEFT, WIDTH - RIGHT, margin=0.01)
    y_axis = _axis(ys, HEIGHT - BOTTOM, TOP, plot.is_log)
    marks = [_x_grid(x_axis, HEIGHT, min_step=1)]
    for y, text in y_axis.ticks():
        marks += [tag("path.grid", d=f"M{LEFT} {y:.0f}H{WIDTH - RIGHT}"), tag("text.end", text, x=LEFT - 6, y=y + 4)]
    for series, segments in segmented:
        lines = dots = ""
        for segment in segments:
            pixels = [f"{x_axis.pixel(x):.1f} {y_axis.pixel(y):.1f}" for x, y in segment]
            if plot.dots_only or len(pixels) == 1:
                dots += "".join(f"M{pixel}h0" for pixel in pixels)  # a line of no length shows its round cap
            else:
                lines += f"M{' '.join(pixels)}"
        for name, path in (("path.line", lines), ("path.line.dots", dots)):
            if path:
                marks.append(tag(f"{name}.{_colour(series.mode)}", tag("title", series.label), d=path))
    return _svg("svg.overlapping" if plot.overlapping else "svg", title, HEIGHT, marks)


def _numbers(interval: Interval) -> Sequence[float]:
    return (interval.centre, interval.low, interval.high, *interval.values)


def _interval_plot(plot: IntervalPlot, title: str) -> Markup | None:
    """Draw each interval as a band, with a tick at its centre and a dot for each of its values."""
    rows = [row for row in plot.intervals if all(map(_can_plot, _numbers(row)))]
    if not rows:
        return None
    height = TOP + ROW_HEIGHT * len(rows) + BOTTOM
    longest = max(len(row.label) for row in rows)
    left = min(max(CHARACTER_WIDTH * (longest + 2), MIN_LABEL_WIDTH), MAX_LABEL_WIDTH)
    values = [value for row in rows for value in _numbers(row)]
    axis = _axis([*values, 0] if plot.shows_zero else values, left, WIDTH - RIGHT)
    marks = [_x_grid(axis, height)]
    if plot.shows_zero:
        marks.append(tag("path.zero", d=f"M{axis.pixel(0):.0f} {TOP}V{height - BOTTOM}"))
    for index, row in enumerate(rows):
        y, colour = TOP + ROW_HEIGHT * (index + 0.5), _colour(row.mode)
        marks += [
            tag("text.end", tag("title", row.label), shorten(row.label, left // CHARACTER_WIDTH), x=left - 8, y=y + 4),
            tag(f"path.band.{colour}", d=f"M{axis.pixel(row.low):.1f} {y}H{axis.pixel(row.high):.1f}"),
            tag(f"path.line.centre.{colour}", d=f"M{axis.pixel(row.centre):.1f} {y - 7}v14"),
        ]
        if dots := "".join(f"M{axis.pixel(value):.1f} {y}h0" for value in row.values):
            marks.append(tag(f"path.line.dots.{colour}", d=dots))
    return _svg("svg", f"{title}: {some([row.label for row in rows])}", height, marks)


def _x_grid(axis: Axis, height: int, min_step: float = 0) -> Content:
    return [
        [tag("path.grid", d=f"M{x:.0f} {TOP}V{height - BOTTOM}"), tag("text", text, x=x, y=height - 8)]
        for x, text in axis.ticks(min_step)
    ]


def _svg(name: str, description: str, height: int, marks: Content) -> Markup:
    return tag(name, marks, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=description)
