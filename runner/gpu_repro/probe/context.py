"""The state that all modules of the probe share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

from .gate import Gate
from .patching import Function, after_import, around
from .protocol.settings import ProbeSettings, Site, Source
from .record_writer import RecordWriter
from .user_code import Sites


@dataclass(frozen=True)
class Context:
    """The run's settings, its record, and the callbacks by which one module of the probe tells others of an event."""

    settings: ProbeSettings
    record: RecordWriter
    sites: Sites
    gate: Gate
    after_step: list[Callable[[], None]] = field(default_factory=list)
    after_seeding: list[Callable[[], None]] = field(default_factory=list)  # of torch's global RNG
    on_saving: list[Callable[[object], None]] = field(default_factory=list)  # gets the path, before it is written
    # Of the thread that leads: an outermost call of a model with gradients, with its inputs; and an optimizer's step.
    before_training_call: list[Callable[[Any, object], None]] = field(default_factory=list)
    before_update: list[Callable[[Any], None]] = field(default_factory=list)
    before_exit: list[Callable[[], None]] = field(default_factory=list)
    before_new_record: list[Callable[[], None]] = field(default_factory=list)  # a pytest test begins or ends
    # Only with `Instruments.trace_python`:
    on_user_code: list[Callable[[FrameType, str, object], None]] = field(default_factory=list)  # as `sys.settrace`
    on_library_call: list[Callable[[FrameType], None]] = field(default_factory=list)  # straight from the user's code
    after_draw: list[Callable[[str], None]] = field(default_factory=list)  # gets "random" or "numpy"

    def after_import(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        """Call back once the script has imported `name`. An exception is recorded as a fault of the probe."""
        after_import(name, self.record.safely(callback))

    def patch(self, module: str, path: str, wrapper: Function) -> None:
        """Once `module` is imported, route its function or `Class.method` through `wrapper`."""
        owner, _, name = path.rpartition(".")

        def apply(loaded: ModuleType) -> None:
            around(getattr(loaded, owner) if owner else loaded, name, wrapper)

        self.after_import(module, apply)

    def is_controlled(self, source: Source, where: Site | str | None) -> bool:
        """Whether this run is an experiment that controls that source of variation."""
        controls = self.settings.intervention.controls
        return bool(controls) and source.at(where) in controls
