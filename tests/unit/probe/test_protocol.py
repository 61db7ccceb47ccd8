"""What one side writes, the other reads."""

import dataclasses
from dataclasses import replace

import pytest

from gpu_repro.probe.protocol.events import EVENTS, SeedOption
from gpu_repro.probe.protocol.settings import Edit, Intervention, LibraryFrame, Site
from gpu_repro.probe.record_writer import RecordWriter
from gpu_repro.recording.process_record import read_processes

SAMPLES = {
    str: "text",
    bool: True,
    int: 7,
    float: 0.5,
    str | None: None,
    int | None: 3,
    tuple[int, ...]: (1, 2),
    tuple[str, ...]: ("a", "b"),
    tuple[tuple[str, int], ...]: (("StepLR", 4),),
    tuple[SeedOption, ...]: (SeedOption(Site("train.py", 2), "Compose", "seed"),),
    Site | None: Site("train.py", 3),
    LibraryFrame | None: LibraryFrame("gym", "gym/spaces.py", 9, "Box.sample"),
    dict[str, str]: {"a": "b"},
    dict[str, float]: {"a": 0.5},
}


@pytest.mark.parametrize("kind", EVENTS.values(), ids=EVENTS)
def test_every_event_survives_the_record(kind, tmp_path):
    event = kind(**{field.name: SAMPLES[field.type] for field in dataclasses.fields(kind)})
    record = RecordWriter(str(tmp_path))
    record.steps = event.step - 1
    record.event(event)
    (process,) = read_processes(tmp_path)
    assert (process.fault, process.events) == (None, (event,))


def test_merging_interventions_keeps_every_field():
    full = Intervention({"a": True}, {"B": "1"}, True, ("o",), True, ("c",), True, {"e": 0}, True, (Edit("f", 0, "g"),))
    assert all(vars(full).values())
    assert Intervention() | full == full | Intervention() == full | full == full
    assert (full | Intervention(flags={"a": False}, controls=("h",))) == replace(
        full, flags={"a": False}, controls=("c", "h")
    )
