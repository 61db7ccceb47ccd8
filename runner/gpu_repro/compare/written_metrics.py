"""Compare the metrics that two runs wrote, declared or not."""

from collections.abc import Iterator

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.metric_gaps import step_of
from gpu_repro.compare.policy import Evidence, Policy, described
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.run_folder import Recording

OTHER_STEPS = "it was logged at other steps in each run"


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield every metric that differs. A declared one that a run lacks is reported as missing elsewhere."""
    for name, ours in one.readings.items():
        theirs = other.readings.get(name, Reading())
        if ours.value is not None and theirs.value is not None and ours.differs_from(theirs):
            why = policy.why_ignored(name)  # to declare a metric says that it is a result, whatever its name
            if not why and policy.across_cases and not _are_comparable(one, other, name):
                why = OTHER_STEPS
            yield NotCompared(name, why) if why else _difference(one, other, name)
    for name in {**one.undeclared, **other.undeclared}:
        a, b = one.undeclared.get(name), other.undeclared.get(name)
        if a and b and not a.differs_from(b):
            continue
        file = next(reading.source for reading in (a, b) if reading)
        found = policy.judge(_difference(one, other, name), name, file)
        why = _why_unpaired(one, a, b) if isinstance(found, Difference) else None
        if not why and isinstance(found, Difference) and policy.across_cases:
            why = "it may follow from the settings" if not is_result(name) else None
            why = why or (None if _are_comparable(one, other, name) else OTHER_STEPS)
        yield NotCompared(described(name, file), why) if why else found
    for what, why in (*one.unread.items(), *other.unread.items()):
        yield NotCompared(what, why)


def _difference(one: Recording, other: Recording, name: str) -> Difference:
    return Difference(min(step_of(one, name), step_of(other, name)), Aspect.METRIC, name, after_last_step=True)


def _are_comparable(one: Recording, other: Recording, name: str) -> bool:
    """Whether two cases logged a metric at the same steps. If not, even the last value may average other steps."""
    ours, theirs = (recording.reading(name) or Reading() for recording in (one, other))
    counts = ([len(curve) for curve in reading.curves] for reading in (ours, theirs))
    return (
        ours.schedule == theirs.schedule and next(counts) == next(counts) and step_of(one, name) == step_of(other, name)
    )


def _why_unpaired(recording: Recording, ours: Reading | None, theirs: Reading | None) -> str | None:
    """Say why an undeclared metric that differs shows no difference in the result, or return None if it does."""
    if ours is None or theirs is None:
        return "only one run wrote it"
    if len(recording.trainers) > 1 and ours.unordered == theirs.unordered:
        return "several processes wrote the same values in another order"
    # Without steps, a run that stops earlier than another can show in no other way.
    if ours.schedule == theirs.schedule or recording.has_only_undeclared:
        return None
    if ours.last_step == theirs.last_step and repr(ours.value) != repr(theirs.value):
        return None
    return OTHER_STEPS
