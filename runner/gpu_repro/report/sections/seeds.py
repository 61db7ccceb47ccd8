"""How much the metrics vary over seeds, and so which differences are only noise."""

import json
import re
from collections.abc import Iterator

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.finding import Language
from gpu_repro.model.report import CaseReport, Report, SeedReport, SeedSpread
from gpu_repro.report.blocks import Block, Cell, Chart, Code, Details, Interval, IntervalPlot, Name, Paragraph, Table
from gpu_repro.report.sections.scope import compared_without_steps
from gpu_repro.util.text import plural

MAX_METRICS = 4  # that get a sentence and a plot; the table has them all
COMPARABLE = 0.5  # two spreads are about as large if each is at least this share of the other


def summary(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the spread of the main metrics in words, what it means, and what the seed changes."""
    if (seeds := case.over_seeds) is None:
        yield Paragraph(list(_spreads_of_older_report(report, case)))
        return
    sentences = []
    for name, spread in _by_interest(seeds)[:MAX_METRICS]:
        runs = f", run to run +/- {spread.run_std:.2g}" if spread.run_std else ""
        step = _at_step(report, case, seeds.mode, name)
        sentences.append(f"{name} over seeds: {_mean_and_std(spread)} (mean {_interval(spread)}){runs}{step}.")
    yield Paragraph([*sentences, _significance(seeds), _seed_effect(seeds)])


def chart(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield a chart of each seed's value, with the spread over seeds above that from run to run."""
    if (seeds := case.over_seeds) is None:
        return
    plots = []
    for name, spread in list(seeds.metrics.items())[:MAX_METRICS]:
        mean = spread.mean
        intervals = [Interval(name, seeds.mode, mean, mean - spread.std, mean + spread.std, spread.values)]
        if run_std := spread.run_std:
            intervals.append(Interval("run to run", Mode.AS_WRITTEN, mean, mean - run_std, mean + run_std))
        plots.append(IntervalPlot(intervals))
    yield Chart("Spread over seeds", plots, "A dot is a seed. A band is one standard deviation each way.")


def details(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the statistics of every metric, and a tolerance to paste into the spec."""
    spreads = case.over_seeds.metrics if case.over_seeds else {}
    header = ["metric", "over seeds", "mean, 95% interval", "run to run", "means nothing under", "seeds needed"]
    blocks: list[Block] = [Table(header, [_row(name, spread) for name, spread in spreads.items()])]
    digest = []
    if len(spreads) > MAX_METRICS:
        digest.append(f"report.md has the spread over seeds of {plural(len(spreads) - MAX_METRICS, 'more metric')}.")
    if case.suggested_tolerance and not (case.patch and case.patch.confirmed_by):
        required = case.modes.get(report.require or "")
        runs = "the runs" if required and required.agreement == Agreement.DIVERGED else "the runs as written"
        entries = [f"{_yaml_key(name)}: {{abs: {size:.2g}}}" for name, size in case.suggested_tolerance.items()]
        line = "tolerance: {" + ", ".join(entries) + "}"
        blocks += [Paragraph([f"A tolerance that would cover {runs}:"]), Code(line, Language.YAML)]
        digest.append(f"A tolerance that would cover {runs} is `{line}`.")
    yield Details("Metrics and their noise", blocks, [Paragraph(digest)])


def _row(name: str, spread: SeedSpread) -> list[Cell]:
    return [
        Name(name),
        _mean_and_std(spread),
        _interval(spread),
        "" if spread.run_std is None else f"+/- {spread.run_std:.2g}",
        "" if spread.noise is None else f"{spread.noise:.2g}",
        f"{spread.seeds_needed} for {spread.smaller:.2g}" if spread.smaller and spread.seeds_needed else "",
    ]


def _by_interest(seeds: SeedReport) -> list[tuple[str, SeedSpread]]:
    """Sort the metrics: those that vary come first, and the user's own before the loss."""
    return sorted(seeds.metrics.items(), key=lambda pair: (not pair[1].std, pair[0] == "loss"))


def _spreads_of_older_report(report: Report, case: CaseReport) -> Iterator[str]:
    """Give each mean and standard deviation, which is all that a report without `over_seeds` holds."""
    if report.require is None or report.require not in case.modes:
        return
    for name, metric in case.modes[report.require].metrics.items():
        if metric.seed_mean is not None and metric.seed_std is not None:
            step = _at_step(report, case, report.require, name)
            yield f"{name} over seeds: {metric.seed_mean:.4g} +/- {metric.seed_std:.2g}{step}."


def _at_step(report: Report, case: CaseReport, mode: str, name: str) -> str:
    metric = case.modes[mode].metrics.get(name) if mode in case.modes else None
    return f", at step {metric.step}" if metric and not compared_without_steps(report, case) else ""


def _mean_and_std(spread: SeedSpread) -> str:
    return f"{spread.mean:.4g} +/- {spread.std:.2g}"


def _interval(spread: SeedSpread) -> str:
    return f"{spread.low:.4g} to {spread.high:.4g}"


def _significance(seeds: SeedReport) -> str:
    """Say how large a difference in the main metric must be to matter, and how the run-to-run gap compares."""
    if not any(spread.std for spread in seeds.metrics.values()):
        return ""
    name, spread = _by_interest(seeds)[0]
    if spread.noise is None:
        return f"{len(spread.values)} seeds are too few to say which differences matter: use 3 or more."
    text = f"With {len(spread.values)} seeds, a difference in {name} under {spread.noise:.2g} means nothing"
    if spread.smaller and spread.seeds_needed:
        text += f", and it takes {spread.seeds_needed} seeds to see one of {spread.smaller:.2g}"
    if not spread.run_std:
        return f"{text}."
    if spread.std < COMPARABLE * spread.run_std:
        size = "larger than"
    elif spread.run_std < COMPARABLE * spread.std:
        size = "small beside"
    else:
        size = "about as large as"
    return f"{text}. The run-to-run gap is {size} a change of seed."


def _seed_effect(seeds: SeedReport) -> str:
    """Say whether the seed changes the initial weights and the data order."""
    effects = {"the initial weights": seeds.moves_weights, "the data order": seeds.moves_data_order}
    moved = [what for what, moves in effects.items() if moves]
    fixed = [what for what, moves in effects.items() if moves is False]
    unknown = [f"We cannot tell whether it moves {what}." for what, moves in effects.items() if moves is None]
    if moved and fixed:
        known = f"The seed moves {moved[0]}, but not {fixed[0]}."
    elif moved:
        known = f"The seed moves {' and '.join(moved)}."
    elif fixed:
        known = f"The seed does not move {' or '.join(fixed)}."
    else:
        return ""
    return " ".join([known, *unknown])


def _yaml_key(name: str) -> str:
    """Quote a metric's name, unless YAML is sure to read it as that string."""
    is_plain = re.fullmatch(r"[A-Za-z]\w*[_/]\w+|loss", name, re.ASCII)
    return name if is_plain else json.dumps(name, ensure_ascii=False)
