"""The spec's `metrics` and `tolerance`."""

import math
import re
import warnings

import regex

from gpu_repro.errors import closest, suggest
from gpu_repro.model.metric_names import is_result
from gpu_repro.spec.model import LOSS, Metric, Tolerance
from gpu_repro.spec.placeholders import fill, names_in
from gpu_repro.spec.yaml_document import Document, KeyPath

MAX_REPEATS = 1_000_000  # `regex` writes a counted repeat out in full
COUNTED = re.compile(r"(\)?)\{(\d+),?\d*\}")


def metrics_of(document: Document) -> tuple[Metric, ...]:
    """A tolerance on a result such as eval_f1 declares it too, unless its name looks like a slip for another's."""
    declared, tolerance = list(document.data["metrics"]), document.data["tolerance"]
    named = [name for name in tolerance if name != LOSS] if isinstance(tolerance, dict) else []
    implied = [Metric(name) for name in named if is_result(name) and not closest(name, declared)]
    return (*(_metric(document, name) for name in declared), *implied)


def _metric(document: Document, name: str) -> Metric:
    path = ("metrics", name)
    given = document.value(path) or {}
    texts = {key: document.text((*path, key)) for key in given if key != "curve"}
    metric = Metric(name, **texts, curve=given.get("curve", False))
    if metric.key is not None and metric.pattern is not None:
        raise document.error((*path, "key"), "cannot be given together with `pattern`.", "Keep one of them.")
    if metric.pattern is not None:
        sample = fill(metric.pattern, dict.fromkeys(names_in(metric.pattern), "x"))
        _check_pattern(document, (*path, "pattern"), sample)
    return metric


def _check_pattern(document: Document, path: KeyPath, pattern: str) -> None:
    counts = [(bool(group), max(int(count[:10]), 1)) for group, count in COUNTED.findall(pattern)]
    if math.prod(n for group, n in counts if group) * (sum(n for group, n in counts if not group) or 1) > MAX_REPEATS:
        raise document.error(path, f"repeats something more than {MAX_REPEATS:,} times.", "Use + or * instead.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            groups = re.compile(pattern).groups  # the syntax is Python's, though `regex` knows more
        regex.compile(pattern)
    except (re.error, regex.error, ValueError, OverflowError, RecursionError) as error:
        advice = "Escape brackets that are part of the text with a backslash."
        raise document.error(path, f"not a regular expression: {error}.", advice) from None
    if groups != 1:
        advice = r"Put one pair of parentheses around the number, as in 'F1: (\S+)'; write others as (?:...)."
        raise document.error(path, f"has {groups} groups, not one.", advice)


def tolerances(document: Document, metrics: list[str]) -> dict[str, Tolerance]:
    given = document.data["tolerance"]
    if given is None:
        return {}
    if not isinstance(given, dict):
        return dict.fromkeys(metrics, Tolerance(given))
    for name in given:
        if name not in metrics:
            advice = f"{suggest(name, metrics)} Other metrics need an entry under `metrics`, which may be empty."
            raise document.error(("tolerance", name), "is not a metric.", advice)
    return {
        name: Tolerance(limit.get("abs", 0), limit.get("rel", 0)) if isinstance(limit, dict) else Tolerance(limit)
        for name, limit in given.items()
    }
