"""Compare two versions of one file, part by part."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.compare.difference import Difference
from gpu_repro.compare.policy import Evidence, Policy, described
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.checkpoints.parts import CLASS_KEY, Part
from gpu_repro.util.redaction import redacted

OF_THE_RUN = "a path, time stamp or id of the run"
# A generator that nobody draws from may stay unseeded, and one that matters shows in the results.
RNG_STATE = "the state of a random number generator"
NO_TENSOR = "it may be a counter, a log or a setting"
LONGEST_KEY = 60  # characters, in a report

PartPair = tuple[Part | None, Part | None]


def evidence_in(
    ours: Sequence[Part], theirs: Sequence[Part], path: str, where: Difference, policy: Policy
) -> Iterator[Evidence]:
    """Yield what is not the same in a file. `where` names the file and its step, and is completed with the keys."""
    file = os.path.basename(path)  # its folder may be named after the run
    one, other = ({part.name: part for part in parts} for parts in (ours, theirs))
    counted: list[PartPair] = []
    for key in one | other:
        a, b = one.get(key), other.get(key)
        if a and b and a.digest == b.digest:
            continue
        if why := policy.why_ignored(key, path) or policy.why_excused(key, file) or _why_no_result(a, b):
            yield NotCompared(described(_shortened(key), file), why)
        else:
            counted.append((a, b))
    if policy.sides_differ:
        harmless = _harmless_edits(counted)
        if harmless:
            yield NotCompared(f"some keys in {file}", "they were renamed, added or removed")
        counted = [pair for pair in counted if _key(pair) not in harmless]
    if counted:
        pair = counted[0]
        more = f" and {len(counted) - 1} more" if len(counted) > 1 else ""
        detail = ", ".join(filter(None, [_shortened(_key(pair)) + more, _how(*pair)])).strip()
        name = f"{where.name} ({detail})" if detail else where.name
        yield replace(where, name=name, ignorable_as=_key(pair) or file)


def evidence_in_tensors(
    ours: Sequence[Part], theirs: Sequence[Part], path: str, where: Difference, policy: Policy
) -> Iterator[Evidence]:
    """The same for runs that were started in other ways. Only tensors count, and the rest is listed if they agree."""
    counted = _shared_tensors(ours, theirs)
    one, other = ([part for part in side if part.name in counted] for side in (ours, theirs))
    in_tensors = list(evidence_in(one, other, path, where, policy))
    yield from in_tensors
    if any(isinstance(item, Difference) for item in in_tensors):
        return
    sides = [{part.name: [part] for part in side if part.name not in counted} for side in (ours, theirs)]
    for key in sides[0] | sides[1]:
        for item in evidence_in(sides[0].get(key, []), sides[1].get(key, []), path, where, policy):
            what = described(_shortened(key), os.path.basename(path))
            yield item if isinstance(item, NotCompared) else NotCompared(what, NO_TENSOR)


def _shared_tensors(*sides: Sequence[Part]) -> set[str]:
    """Name the arrays of several values that both sides have in one shape. A list of another length is a log."""
    ours, theirs = ({(part.name, part.layout) for part in side if is_array(part.layout)} for side in sides)
    logs = {name.rpartition(".")[0] for name, _ in ours ^ theirs if name.rpartition(".")[2].isdigit()}
    return {name for name, _ in ours & theirs if name.rpartition(".")[0] not in logs}


def is_array(layout: str) -> bool:
    """Whether a part is an array of several values."""
    return layout.endswith("]") and not layout.endswith((" []", " [1]"))


def _key(pair: PartPair) -> str:
    return next(part.name for part in pair if part)


def _shortened(key: str) -> str:
    """Put `*` for some of a long key, so that it still works as a pattern under `ignore`."""
    key = redacted(key)
    if len(key) > LONGEST_KEY:
        key = re.sub(r"\{.*\}", "*", key)  # Lightning names a callback's state after all its settings
    return key if len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY // 2]}*{key[-LONGEST_KEY // 2 :]}"


def _why_no_result(a: Part | None, b: Part | None) -> str | None:
    if a and b and a.stable_digest == b.stable_digest:
        return OF_THE_RUN
    return RNG_STATE if all(part.is_rng for part in (a, b) if part) else None


def _how(a: Part | None, b: Part | None) -> str:
    """Say how a part differs, unless it is only in its values."""
    if a is None or b is None:
        return "not in both"
    return f"{a.layout} against {b.layout}" if a.layout and b.layout and a.layout != b.layout else ""


def _harmless_edits(pairs: list[PartPair]) -> set[str]:
    """Return the keys that a commit only renamed, added or removed, and those that name a renamed class.

    If one result went and another came with a new value, that may be a rename that hides a change, so both count.
    """
    gone, new = [a for a, b in pairs if a and not b], [b for a, b in pairs if b and not a]
    changed = [_results_without_equal(gone, new), _results_without_equal(new, gone)]
    counted = changed[0] | changed[1] if all(changed) else set()
    classes = {key for key in map(_key, pairs) if key.rpartition(".")[2] == CLASS_KEY}
    return classes | {part.name for part in (*gone, *new)} - counted


def _results_without_equal(parts: list[Part], others: list[Part]) -> set[str]:
    """Name the tensors, lists and metrics among `parts` whose value is not among `others`."""
    available = Counter(part.stable_digest for part in others)
    names = set()
    for part in parts:
        available[part.stable_digest] -= 1
        if available[part.stable_digest] < 0 and (part.layout or is_result(part.name)):
            names.add(part.name)
    return names
