"""The answer to "is the gap noise?", in words."""

import json
import re
from collections.abc import Iterator

from gpu_repro.model.enums import Agreement
from gpu_repro.model.report import CaseReport, Report, SeedReport, SeedSpread
from gpu_repro.report import wording
from gpu_repro.report.tables import Cell, Name, Table, table

COMPARABLE = 0.5  # run-to-run spread as a share of that between seeds


def sentences(report: Report, case: CaseReport, most: int = 1) -> Iterator[str]:
    """About `most` metrics. The table has them all."""
    if case.over_seeds is None:
        yield from _without_statistics(report, case)
        return
    for name, spread in _by_interest(case.over_seeds)[:most]:
        runs = f", run to run +/- {spread.run_std:.2g}" if spread.run_std else ""
        step = _at_step(report, case, case.over_seeds.mode, name)
        yield f"{name} over seeds: {spread.mean:.4g} +/- {spread.std:.2g} (mean {interval(spread)}){runs}{step}."
    yield from filter(None, [_meaning(case.over_seeds), _moved(case.over_seeds)])


def _by_interest(seeds: SeedReport) -> list[tuple[str, SeedSpread]]:
    """Those that vary come first, and the user's own before the loss."""
    return sorted(seeds.metrics.items(), key=lambda pair: (not pair[1].std, pair[0] == "loss"))


def _without_statistics(report: Report, case: CaseReport) -> Iterator[str]:
    """What a report of an earlier release holds."""
    required = case.modes.get(report.require or "")
    for name, metric in required.metrics.items() if required else ():
        if metric.seed_mean is not None and metric.seed_std is not None:
            step = _at_step(report, case, report.require or "", name)
            yield f"{name} over seeds: {metric.seed_mean:.4g} +/- {metric.seed_std:.2g}{step}."


def _at_step(report: Report, case: CaseReport, mode: str, name: str) -> str:
    metric = case.modes[mode].metrics.get(name) if mode in case.modes else None
    return f", at step {metric.step}" if metric and not wording.is_stepless(report, case) else ""


def interval(spread: SeedSpread) -> str:
    return f"{spread.low:.4g} to {spread.high:.4g}"


def _meaning(seeds: SeedReport) -> str:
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
    size = "about as large as" if spread.run_std >= COMPARABLE * spread.std else "small beside"
    size = "larger than" if COMPARABLE * spread.run_std > spread.std else size
    return f"{text}. The run-to-run gap is {size} a change of seed."


def _moved(seeds: SeedReport) -> str:
    parts = {"the initial weights": seeds.moves_weights, "the data order": seeds.moves_data_order}
    moved, still, unknown = ([part for part, moves in parts.items() if moves is state] for state in (True, False, None))
    if not moved and not still:
        return ""
    if moved:
        text = f"The seed moves {' and '.join(moved)}{''.join(f', but not {part}' for part in still)}."
    else:
        text = f"The seed does not move {' or '.join(still)}."
    return text + "".join(f" We cannot tell whether it moves {part}." for part in unknown)


def spreads(case: CaseReport) -> Table | None:
    rows: list[list[Cell]] = [
        [
            Name(name),
            f"{spread.mean:.4g} +/- {spread.std:.2g}",
            interval(spread),
            "" if spread.run_std is None else f"+/- {spread.run_std:.2g}",
            "" if spread.noise is None else f"{spread.noise:.2g}",
            f"{spread.seeds_needed} for {spread.smaller:.2g}" if spread.smaller and spread.seeds_needed else "",
        ]
        for name, spread in (case.over_seeds.metrics if case.over_seeds else {}).items()
    ]
    header = ["metric", "over seeds", "mean, 95% interval", "run to run", "means nothing under", "seeds needed"]
    return table(header, rows)


def tolerance(report: Report, case: CaseReport) -> tuple[str, str] | None:
    """What it is for, and a line for the spec."""
    if not case.suggested_tolerance:
        return None
    entries = ", ".join(f"{_key(name)}: {{abs: {size:.2g}}}" for name, size in case.suggested_tolerance.items())
    required = case.modes.get(report.require or "")
    runs = "the runs" if required and required.agreement == Agreement.DIVERGED else "the runs as written"
    return f"A tolerance that would cover {runs}", f"tolerance: {{{entries}}}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w*[_/]\w+|loss", name, re.ASCII) else json.dumps(name, ensure_ascii=False)
