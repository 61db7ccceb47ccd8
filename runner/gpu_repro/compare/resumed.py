"""Line a resumed run up with the unbroken one, so that the one comparison can take them."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.model_use import ModelUse
from gpu_repro.recording.process_record import Process, Step, StepSeries
from gpu_repro.recording.run_folder import Recording


def step_with_its_weights(unbroken: Recording, resumed: Recording, latest: int) -> int | None:
    """Return after how many steps, up to `latest`, the unbroken run had the weights that the other trains from.

    Counters would mislead: one script repeats a step, another skips one, and a third counts its saves.
    """
    ours, theirs = unbroken.trainer, resumed.trainer
    initial = _values(theirs, next(theirs.steps()), Tensors.INITIAL)
    wanted = Counter(value for name, value in initial.items() if name in theirs.use.with_gradient)
    found = None
    for number, step in enumerate(itertools.islice(ours.steps(), latest + 1)):
        had = _values(ours, step, Tensors.WEIGHTS if number else Tensors.INITIAL)
        found = number if wanted and wanted <= Counter(had.values()) else found
    return found


def _values(process: Process, step: Step, kind: Tensors) -> dict[str, int]:
    return {name: value for entry in step.of_kind(kind) for name, value in process.fingerprints(entry).items()}


def lined_up(unbroken: Recording, resumed: Recording, from_step: int) -> tuple[Recording, Recording]:
    """Return both runs' steps after the checkpoint. If we stopped them, that is as far as both went."""
    remaining = unbroken.trainer.step_count - from_step
    is_cut = unbroken.stopped and (resumed.stopped or resumed.trainer.step_count >= remaining)
    count = min(remaining, resumed.trainer.step_count) if is_cut else None
    return _after(unbroken, from_step, count), _after(resumed, 0, count)


def _after(recording: Recording, skipped: int, count: int | None) -> Recording:
    processes = []
    for process in recording.main_trainers:
        end = None if count is None else skipped + count
        series = StepSeries(*(getattr(process.series, one.name)[skipped:end] for one in fields(StepSeries)))
        own = {one.name: getattr(process, one.name) for one in fields(Process)}
        own |= {"series": series, "has_saves": False, "role": replace(process.role, command=0)}
        processes.append(_Rest(**own, whole=process, skipped=skipped, is_cut=count is not None))
    return recording.part(processes)


@dataclass(frozen=True, kw_only=True)
class _Rest(Process):
    """The steps of a process from some step on."""

    whole: Process
    skipped: int
    is_cut: bool  # its end is not that of the process

    @property
    def use(self) -> ModelUse:
        return self.whole.use

    def steps(self) -> Iterator[Step]:
        yield Step()
        rest = itertools.islice(self.whole.steps(), self.skipped + 1, None)
        for number, step in enumerate(itertools.islice(rest, self.step_count if self.is_cut else None)):
            # An evaluation beside the checkpoint may come before it in one run, and again or not at all in the other.
            left_out = (Tensors.INITIAL, *((Tensors.INPUT, Tensors.OUTPUT) if number == 0 else ()))
            entries = [entry for entry in step.entries if entry.kind not in left_out]
            yield replace(step, entries=entries, loader=step.loader if number else step.loader[-1:])
        if self.is_cut:
            yield Step()
