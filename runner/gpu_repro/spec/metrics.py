"""The spec's `metrics` and `tolerance`."""

import re
import warnings

import regex

from gpu_repro.errors import closest, suggest
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.spec.model import LOSS, Metric, Tolerance
from gpu_repro.spec.placeholders import fill, names_in
from gpu_repro.spec.yaml_document import Document, KeyPath

# `regex` writes a counted repeat out in full when it compiles a pattern, and its timeout covers only matching. A
# million repeats take 0.5 s and 0.3 GB to compile, and (?:a{2000}){2000} takes 2 s and 1.2 GB.
MAX_REPEATS = 1_000_000
COUNTED_REPEAT = re.compile(r"(\)?)\{(\d+),?\d*\}")


def metrics_of(document: Document) -> tuple[Metric, ...]:
    """Return the declared metrics.

    A tolerance on a result such as eval_f1 declares it too, unless it looks like a misspelling of a declared name.
    """
    declared = list(document.data["metrics"])
    tolerance = document.data["tolerance"]
    with_tolerance = [name for name in tolerance if name != LOSS] if isinstance(tolerance, dict) else []
    implied = [Metric(name) for name in with_tolerance if is_result(name) and not closest(name, declared)]
    return (*(_metric(document, name) for name in declared), *implied)


def _metric(document: Document, name: str) -> Metric:
    """Return one entry of `metrics`, after checking its pattern."""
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
    """Raise a UserError unless `pattern` is a regular expression with one group, and affordable to compile."""
    if _estimate_repeats(pattern) > MAX_REPEATS:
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


def _estimate_repeats(pattern: str) -> int:
    """Estimate how many items a pattern has with its counted repeats written out, taking all groups to be nested."""
    group_factor = 1
    single_items = 0
    for follows_group, digits in COUNTED_REPEAT.findall(pattern):
        count = max(int(digits[:10]), 1)
        if follows_group:
            group_factor *= count
        else:
            single_items += count
    return group_factor * max(single_items, 1)


def tolerances_of(document: Document, metrics: list[str]) -> dict[str, Tolerance]:
    """Return the tolerance of each metric that has one. A bare number applies to all of `metrics`."""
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
