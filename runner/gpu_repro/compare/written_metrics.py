"""Compare the metrics that two runs wrote, declared or not."""

from collections.abc import Iterator

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.metric_gaps import step_of
from gpu_repro.compare.policy import Evidence, Policy, described
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.run_folder import Recording


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield every metric that differs. A declared one that a run lacks is reported as missing elsewhere."""
    for name, ours in one.readings.items():
        theirs = other.readings.get(name, Reading())
        if ours.value is not None and theirs.value is not None and ours.differs_from(theirs):
            why = policy.why_ignored(name)  # to declare a metric says that it is a result, whatever its name
            yield NotCompared(name, why) if why else _difference(one, other, name)
    for name in {**one.undeclared, **other.undeclared}:
        a, b = one.undeclared.get(name), other.undeclared.get(name)
        if a and b and not a.differs_from(b):
            continue
        file = next(reading.source for reading in (a, b) if reading)
        found = policy.judge(_difference(one, other, name), name, file)
        why = _why_unpaired(one, a, b) if isinstance(found, Difference) else None
        yield NotCompared(described(name, file), why) if why else found
    for what, why in (*one.unread.items(), *other.unread.items()):
        yield NotCompared(what, why)


def _difference(one: Recording, other: Recording, name: str) -> Difference:
    return Difference(min(step_of(one, name), step_of(other, name)), Aspect.METRIC, name, after_last_step=True)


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
    return "it was logged at other steps in each run"
