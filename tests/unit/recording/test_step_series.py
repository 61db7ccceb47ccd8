"""The numbers that are kept for each step."""

from collections import Counter

from gpu_repro.probe.protocol.record import StepEnd, Tensors
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.recording.process_record import Step, StepSeries


def test_the_samples_that_an_evaluation_loads_are_not_those_of_the_next_step():
    series = StepSeries()
    for loaded, aside in ((16, False), (16 + 100, True)):
        step = Step(rows=Counter({Tensors.LOADER: loaded, Tensors.BATCH: 16}))
        series.append(step, StepEnd(StepUnit.OPTIMIZER, aside=aside))
    assert list(series.rows) == [16, 16]
