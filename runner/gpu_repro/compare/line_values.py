"""Compare the values of the user's statements in two runs, to find the first that varies and reaches the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpu_repro.probe.protocol.record import LineValue
from gpu_repro.probe.protocol.settings import Site
from gpu_repro.recording.run_folder import Recording

Call = tuple[Site, int]  # a statement, and the hash of its inputs


@dataclass(frozen=True)
class Origin:
    """A statement that makes another value in each run, from equal inputs."""

    line: LineValue
    reordered: bool  # the values have the same elements
    path: tuple[LineValue, ...]  # this statement, and all that carry its value to the first that uses the model


def find_origin(one: Recording, other: Recording) -> Origin | None:
    """Return the first origin whose value reaches the model. A logged time differs too, and goes nowhere."""
    origins = find_origins(one, other)
    return origins[0] if origins else None


def find_origins(one: Recording, other: Recording) -> list[Origin]:
    """Return the origins that reach the model, first to last. Failing those, the ones that steer or feed anything."""
    theirs: dict[Call, list[list[LineValue]]] = {}
    for process in other.processes:
        for (_, call), executions in _by_thread_and_call(process.line_values()).items():
            theirs.setdefault(call, []).append(executions)
    main: list[Origin] = []
    helpers: list[Origin] = []  # in workers and other threads, whose values reach the main thread unseen
    for process in one.processes:
        is_main = process in one.main_trainers if one.has_steps else process is one.processes[0]
        for origin in _origins_in(process.line_values(), theirs):
            (main if is_main and not origin.line.thread else helpers).append(origin)
    reach_model = [origin for origin in (*main, *helpers) if any(line.uses_model for line in origin.path)]
    steer = [origin for origin in main if any(line.is_branch for line in origin.path)]
    found = sorted(reach_model or steer, key=_clock) or sorted(main, key=lambda origin: -len(origin.path))
    until = found[0].line.clock if found else float("inf")
    handed_on = [origin for origin in helpers if any(line.is_handed_on for line in origin.path)]
    return sorted((origin for origin in handed_on if origin.line.clock < until), key=_clock) + found


def _clock(origin: Origin) -> float:
    return origin.line.clock


def _by_thread_and_call(lines: Iterable[LineValue]) -> dict[tuple[int, Call], list[LineValue]]:
    """Group executions by their inputs, and not by their number: chance decides which worker gets which work."""
    groups: dict[tuple[int, Call], list[LineValue]] = {}
    for line in lines:
        groups.setdefault((line.thread, (line.site, line.inputs)), []).append(line)
    return groups


def _origins_in(lines: Sequence[LineValue], theirs: dict[Call, list[list[LineValue]]]) -> Iterator[Origin]:
    """Yield the first origin at each statement of one process."""
    differing: set[int] = set()  # by id
    counterparts: dict[int, LineValue] = {}  # of those that differ first, from equal inputs
    made = {(site, line.value) for (site, _), found in theirs.items() for executions in found for line in executions}
    for (_, call), ours in _by_thread_and_call(lines).items():
        if call not in theirs:
            differing.update(id(line) for line in ours if line.uses_model or (line.site, line.value) not in made)
            continue
        closest = max(theirs[call], key=lambda executions: _agreeing(ours, executions))
        if (count := _agreeing(ours, closest)) < min(len(ours), len(closest)):
            differing.update(map(id, ours[count:]))
            counterparts[id(ours[count])] = closest[count]
    readers: dict[int, list[int]] = {}
    for number, line in enumerate(lines):
        for source in line.sources:
            if id(line) in differing or (line.uses_model and lines[source].is_handed_on):
                readers.setdefault(source, []).append(number)
    seen: set[Site] = set()
    for number, line in enumerate(lines):
        if id(line) in counterparts and line.site not in seen:
            seen.add(line.site)
            reordered = line.unordered == counterparts[id(line)].unordered
            yield Origin(line, reordered, _path_from(number, lines, readers))


def _agreeing(ours: Sequence[LineValue], theirs: Sequence[LineValue]) -> int:
    """Count the executions before the first that differs."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a.value != b.value), min(len(ours), len(theirs)))


def _path_from(start: int, lines: Sequence[LineValue], readers: dict[int, list[int]]) -> tuple[LineValue, ...]:
    """Follow a difference to the first statement that uses the model, else to a branch, else as far as it goes."""
    feeders: dict[int, list[int]] = {start: []}
    queue = [start]
    for number in queue:
        for reader in readers.get(number, ()):
            queue += [] if reader in feeders else [reader]
            feeders.setdefault(reader, []).append(number)
    ends = (
        number for wanted in ("uses_model", "is_branch") for number in sorted(queue) if getattr(lines[number], wanted)
    )
    path = {next(ends, queue[-1])}
    for number in sorted(queue, reverse=True):  # a statement's sources come before it
        path.update(feeders[number] if number in path else ())
    return tuple(lines[number] for number in sorted(path))
