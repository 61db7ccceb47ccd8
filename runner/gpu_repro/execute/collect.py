"""Collect what a run leaves besides its records: its metrics, its output files, and whatever else it wrote."""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpu_repro.errors import Unreadable
from gpu_repro.execute.script_command import notebook_in
from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.probe.protocol.events import Event, StreamRace, WroteOutside
from gpu_repro.recording.artifacts.output_files import Output, OutputFile, read_parts
from gpu_repro.recording.metrics.readings import Reading, files_written, find_metrics, read_metric
from gpu_repro.recording.metrics.sources import is_well_known
from gpu_repro.recording.printed_results import PrintedResults
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.saves import saves_in
from gpu_repro.recording.source_lines import SourceLine, read_source_line
from gpu_repro.recording.written_files import changed_since, matching, well_known_files, written
from gpu_repro.spec.model import Metric, Spec
from gpu_repro.spec.placeholders import fill

MAX_OUTPUT_FILES = 10_000
# Of the files that the spec does not name: how many are read, their bytes in all, and the largest to split by key.
MAX_OTHER_FILES, MAX_OTHER_BYTES, MAX_OTHER_BYTES_BY_KEY = 100, 512 << 20, 1 << 18
TEXT_SUFFIXES, MAX_TEXT_BYTES = (".log", ".txt", ".out", ".yaml", ".yml", ".md"), 1 << 16  # read like the log


class Written(NamedTuple):
    """What a run wrote. The fields are those of `Manifest` that have the same names."""

    readings: dict[str, Reading]
    undeclared: dict[str, Reading]
    unread: dict[str, str]
    outputs: dict[str, Output]


class Collector:
    """Reads one run's metrics and output files.

    Create it before the run starts, so that it can tell what the run wrote from what was there.
    """

    def __init__(self, spec: Spec, workspace: Workspace, run_dir: RunDir, values: Mapping[str, str]) -> None:
        self._spec = spec
        self._workspace = workspace
        self._run_dir = run_dir
        self._metrics = [self._fill_placeholders(metric, values) for metric in spec.metrics]
        self._outputs = {entry: self._path_in_run(entry, values) for entry in spec.outputs}
        self._notebook = (
            notebook_in(run_dir, self._path_in_run(spec.command.words[0], values)) if spec.is_script else None
        )
        self._copied_at = time.time_ns()
        self._before = dict(well_known_files([run_dir.project]))
        self._declared_paths = list(filter(None, [*(metric.file for metric in self._metrics), *self._outputs.values()]))
        for pattern in self._declared_paths:
            self._before |= matching(pattern, run_dir.cwd)

    def collect(self) -> Written:
        """Read the metrics and take the digests. Call it before the run's folder is deleted."""
        run_dir = self._run_dir
        well_known = written(well_known_files([run_dir.project, run_dir.out]), self._before)
        readings = {m.name: read_metric(m, run_dir.log, run_dir.cwd, self._before, well_known) for m in self._metrics}
        declared = {name for metric in self._metrics for name in (metric.name, metric.key)}
        found, unread = find_metrics(well_known)
        undeclared = {name: reading for name, reading in found.items() if name not in declared}
        outputs = {entry: self._read_output(pattern) for entry, pattern in self._outputs.items()}
        return Written(readings, undeclared, unread, outputs)

    def with_other_files(self, recording: Recording) -> Recording:
        """Add the digests of what else a compared run wrote, as far as that takes little time."""
        if not (recording.ok and recording.run.has_final_results):
            return recording
        run_dir = self._run_dir
        known = [run_dir.project / save.name.replace("{out}", str(run_dir.out)) for save in saves_in(recording)]
        for pattern in self._declared_paths:
            known += matching(pattern, run_dir.cwd)
        compared = set(map(os.path.normpath, known))
        changed = changed_since(self._copied_at, [run_dir.project, run_dir.out])
        paths = [path for path in changed if not (is_well_known(path.name) or str(path) in compared)]
        files, total = [], 0
        for path in paths[:MAX_OTHER_FILES]:
            with contextlib.suppress(Unreadable, OSError):
                if total + (size := path.stat().st_size) <= MAX_OTHER_BYTES:
                    total += size
                    file = self._read_file(path, by_key=size <= MAX_OTHER_BYTES_BY_KEY)
                    files.append(replace(file, result_lines=_result_lines(path)))
        outside = dict.fromkeys(event.path for event in recording.events(WroteOutside) if event.path not in compared)
        return replace(
            recording, other_files=tuple(files), unread_files=len(paths) - len(files), outside_files=tuple(outside)
        )

    def source_lines(self, recording: Recording) -> tuple[SourceLine, ...]:
        """Read every line of the user's code at which the run's events and traced ops took place."""
        sites = {event.site for event in recording.events(Event)}
        sites |= {event.earlier_site for event in recording.events(StreamRace)}
        if recording.run.instruments.trace_python and recording.ok:
            sites |= {value.site for process in recording.processes for value in process.line_values()}
        if recording.run.instruments.hash_ops and recording.ok:
            sites |= {op.site for process in recording.processes for op in process.ops()}
        return tuple(
            read_source_line(site, self._workspace.root, self._notebook) for site in sorted(filter(None, sites))
        )

    def _read_output(self, pattern: str) -> Output:
        """Take the digests of the files that the run wrote for one entry of `outputs`."""
        try:
            files = tuple(
                map(self._read_file, files_written(pattern, self._run_dir.cwd, self._before, MAX_OUTPUT_FILES))
            )
        except Unreadable as error:
            return Output(missing=str(error))
        if not any(file.parts for file in files):
            return Output(missing=f"{files[0].name} holds nothing to compare")
        return Output(files)

    def _read_file(self, path: Path, by_key: bool = True) -> OutputFile:
        """Take one file's digests, and give it a name that is the same in every run."""
        run_dir = self._run_dir
        if path.is_relative_to(run_dir.out):
            name = f"{{out}}/{path.relative_to(run_dir.out)}"
        else:
            name = os.path.relpath(path, run_dir.cwd) if path.is_relative_to(run_dir.folder) else str(path)
        try:
            parts = read_parts(path, run_dir.folder, by_key)
        except Unreadable as error:
            raise Unreadable(f"{name} {error}") from None
        real, project = path.resolve(), run_dir.project.resolve()
        from_root = str(real.relative_to(project)) if real.is_relative_to(project) else name
        return OutputFile(name, parts, from_root, path.stat().st_ctime)

    def _path_in_run(self, text: str, values: Mapping[str, str]) -> str:
        """Fill in a path's placeholders, and redirect it into the run's copy of the project."""
        return self._workspace.redirect(fill(text, values), self._run_dir)

    def _fill_placeholders(self, metric: Metric, values: Mapping[str, str]) -> Metric:
        """Fill in the placeholders of a metric's pattern, file and key."""
        if metric.pattern:
            metric = replace(metric, pattern=fill(metric.pattern, values, lambda value, _: re.escape(value)))
        if metric.file:
            metric = replace(metric, file=self._path_in_run(metric.file, values))
        if metric.key:
            metric = replace(metric, key=fill(metric.key, values))
        return metric


def _result_lines(path: Path) -> str:
    return PrintedResults.in_file(path, MAX_TEXT_BYTES).result_lines() if path.suffix in TEXT_SUFFIXES else ""
