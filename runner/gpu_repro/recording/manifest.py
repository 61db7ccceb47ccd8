"""run.json: all that the host knows about a run, beside the records that the probe wrote."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.finding import Problem
from gpu_repro.plan.request import Request
from gpu_repro.plan.runs import Run
from gpu_repro.recording.artifacts.output_files import Output, OutputFile
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.source_lines import SourceLine
from gpu_repro.util.text import shorten
from gpu_repro.util.typed_json import from_plain, to_plain

MANIFEST = "run.json"
MANIFEST_VERSION = 1
STORED_FILE = re.compile(r"run\.json|log\.txt|\d+-\d+\.(jsonl|bin)")  # all that we put in a run folder


@dataclass(frozen=True)
class Machine:
    """Where a run took place. The probe's records add the device and the libraries that it loaded."""

    gpus: tuple[str, ...] = ()  # the UUIDs of those that it was given
    facts: Mapping[str, str] = field(default_factory=dict)  # such as the image, for the report's `environment`
    problems: tuple[Problem, ...] = ()  # such as a driver that is too old


@dataclass(frozen=True)
class Exit:
    """How a run ended."""

    code: int | None  # None if we ended it
    timed_out: bool = False
    first_stop: float | None = None  # when its first process reached the step limit
    escaped: str | None = None  # the command of a process that loaded torch without the probe, for which we ended it
    clock: float = 0.0  # when it ended


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of run.json. A new field needs a default, and any other change a new version and a migration."""

    run: Run
    request: Request
    machine: Machine = field(default_factory=Machine)
    folder: str  # relative to the output folder
    batch: int = 0  # runs of a case that were asked for together share a number
    exit: Exit
    seconds: float = 0.0
    log_tail: str = ""
    readings: Mapping[str, Reading] = field(default_factory=dict)  # the declared metrics
    undeclared: Mapping[str, Reading] = field(default_factory=dict)  # every number in the well-known files
    unread: Mapping[str, str] = field(default_factory=dict)  # why, for those of them that could not be read
    outputs: Mapping[str, Output] = field(default_factory=dict)
    other_files: tuple[OutputFile, ...] = ()  # what else a compared run wrote, apart from its saves
    unread_files: int = 0  # how many more there are
    outside_files: tuple[str, ...] = ()  # that it wrote outside its copy once it trained, and that nothing compares
    source_lines: tuple[SourceLine, ...] = ()
    gpu_log: GpuLog = field(default_factory=GpuLog)
    changed_data: tuple[str, ...] = ()  # in a case's last run: the shared data that changed during the case
    sources: Mapping[str, str] = field(default_factory=dict)  # files that a patch needed after this run, as Latin-1
    budget_spent: bool = False  # after this run, follow-up runs were asked for and not carried out

    def save(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"version": MANIFEST_VERSION, **to_plain(self)}) + "\n")


def read_manifest(folder: Path) -> Manifest:
    """Read a run folder's run.json. Raises UserError if it is missing, damaged or of another version."""
    path = folder / MANIFEST
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != MANIFEST_VERSION:
            cause = f"{path} has version {data['version']!r}, and this gpu-repro reads version {MANIFEST_VERSION}."
            raise UserError(cause, "Upgrade gpu-repro to read it.")
        return from_plain(Manifest, data)
    except OSError as error:
        advice = "A run that was interrupted has none, nor has a run of version 1.0.0. Run the check again."
        raise UserError(f"Cannot read {path}: {error.strerror}.", advice) from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {shorten(str(error), 200)}.", "Run the check again.") from None
