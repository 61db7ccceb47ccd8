"""Expand a matrix into its combinations, by the rules of GitHub Actions."""

import itertools
import math
import re
from collections.abc import Sequence

from gpu_repro.errors import suggest
from gpu_repro.spec.placeholders import BUILT_IN, NAME
from gpu_repro.spec.yaml_document import Document

MAX_CASES = 2000
MAX_KEYS = 100

Combination = dict[str, str]


def expand_matrix(document: Document) -> list[Combination]:
    """Return the distinct combinations of the spec's matrix. Without a matrix there is one, which is empty."""
    matrix = document.data.get("matrix", {})
    axes = {
        key: [document.text(("matrix", key, index)) for index in range(len(values))]
        for key, values in matrix.items()
        if key not in ("include", "exclude")
    }
    include, exclude = _entries(document, "include"), _entries(document, "exclude")
    if math.prod(map(len, axes.values())) + len(include) > MAX_CASES:
        raise document.error(("matrix",), f"has more than {MAX_CASES} combinations.", "Split the spec.")
    if len(set(itertools.chain(axes, *include))) > MAX_KEYS:
        raise document.error(("matrix",), f"has more than {MAX_KEYS} keys.", "Put fixed values in `args`.")
    _check_keys(document, axes, include, exclude)

    product = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    cases = [case for case in product if case and not _is_excluded(case, exclude)]
    _apply_include(cases, include, axes)
    if axes and not cases:
        raise document.error(("matrix", "exclude"), "leaves no case to check.", "Exclude less.")
    unique = {tuple(sorted(case.items())): case for case in cases}
    return list(unique.values()) or [{}]


def keys_that_must_agree(document: Document, keys: Sequence[str], cases: Sequence[Combination]) -> tuple[str, ...]:
    """Return the keys under `must_agree`. Raises a UserError for one that would have no cases compared."""
    known = list(dict.fromkeys(key for case in cases for key in case))
    for key in keys:
        if key not in known:
            advice = suggest(key, known) if known else f"Add one, such as `matrix: {{{key}: [1, 2]}}`."
            raise document.error(("must_agree",), f"'{key}' is not a key of the matrix.", advice)
        values: dict[object, set[str | None]] = {}
        for case in cases:
            values.setdefault(frozenset(item for item in case.items() if item[0] not in keys), set()).add(case.get(key))
        if all(len(found) < 2 for found in values.values()):
            advice = "Give it a second value, and also list the keys that `include` ties to it."
            raise document.error(("must_agree",), f"no two cases differ in '{key}' and in no unlisted key.", advice)
    return tuple(keys)


def _is_excluded(case: Combination, exclude: list[Combination]) -> bool:
    """Return whether a case has all the values of some entry of `exclude`."""
    return any(entry.items() <= case.items() for entry in exclude)


def _apply_include(cases: list[Combination], include: list[Combination], axes: dict[str, list[str]]) -> None:
    """Add each entry's values to the cases that agree with it on the axes. If none does, it becomes a new case."""
    added = []
    for entry in include:
        matching = [case for case in cases if all(case[key] == entry[key] for key in entry if key in axes)]
        for case in matching:
            case.update(entry)
        if not matching:
            added.append(entry)
    cases.extend(added)


def _entries(document: Document, section: str) -> list[Combination]:
    """Return the entries of `include` or `exclude`, with their values as they were typed."""
    return [
        {key: document.text(("matrix", section, index, key)) for key in entry}
        for index, entry in enumerate(document.data.get("matrix", {}).get(section, []))
    ]


def _check_keys(
    document: Document, axes: dict[str, list[str]], include: list[Combination], exclude: list[Combination]
) -> None:
    """Raise a UserError for a key that cannot be a placeholder, or an `exclude` that can match nothing."""
    for key in itertools.chain(axes, *include):
        if key in BUILT_IN:
            advice = "List seeds under `seeds`." if key == "seed" else "Choose another name."
            raise document.error(("matrix", key), f"{{{key}}} is already a placeholder.", advice)
        if not re.fullmatch(NAME, key):
            raise document.error(("matrix", key), "cannot be a placeholder.", "Use letters, digits, _ and -.")
    for index, rule in enumerate(exclude):
        for key, value in rule.items():
            path = ("matrix", "exclude", index, key)
            if key not in axes:
                raise document.error(path, "is not a key of the matrix.", suggest(key, axes))
            if value not in axes[key]:
                raise document.error(path, f"'{value}' is not in the matrix.", suggest(value, axes[key]))
