"""What a run leaves besides its records: its metrics and its output files."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.execute.script import notebook_in
from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.model.metric_names import is_result
from gpu_repro.recording.artifacts.output_files import read_parts
from gpu_repro.recording.artifacts.parts import Output, OutputFile
from gpu_repro.recording.metrics.readings import Reading, files_written, find_metrics, read_metric
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.written_files import matching, written
from gpu_repro.recording.written_files import well_known_files as usual_files
from gpu_repro.spec.model import LOSS, Metric, Spec
from gpu_repro.spec.placeholders import fill

MAX_OUTPUT_FILES = 10_000


class Collector:
    """Made before the run starts, so that it can tell what the run wrote from what was there."""

    def __init__(self, spec: Spec, workspace: Workspace, run_dir: RunDir, values: Mapping[str, str]) -> None:
        self._spec = spec
        self._workspace = workspace
        self._view = run_dir
        self._metrics = [self._filled(metric, values) for metric in spec.metrics]
        self._outputs = {entry: self._place(entry, values) for entry in spec.outputs}
        self._notebook = notebook_in(run_dir, self._place(spec.command.words[0], values)) if spec.is_script else None
        self._before = dict(usual_files([run_dir.project]))
        for pattern in filter(None, [*(metric.file for metric in self._metrics), *self._outputs.values()]):
            self._before |= matching(pattern, run_dir.cwd)

    def complete(self, result: Recording) -> Recording:
        """Call it before the view is deleted."""
        run_dir = self._view
        usual = written(usual_files([run_dir.project, run_dir.out]), self._before)
        result = replace(
            result,
            readings={m.name: read_metric(m, run_dir.log, run_dir.cwd, self._before, usual) for m in self._metrics},
            outputs={entry: self._output(pattern) for entry, pattern in self._outputs.items()},
            notebook=self._notebook,
        )
        found = self._undeclared(result, find_metrics(usual))
        return replace(
            result,
            found={name: reading for name, reading in found.items() if self._counts(name, result)},
            extras={name: reading for name, reading in found.items() if not self._counts(name, result)},
        )

    def _counts(self, name: str, result: Recording) -> bool:
        if result.has_only_found or (name in self._spec.tolerance and not result.trainers):
            return is_result(name)
        # A tolerance was chosen for the metrics that it names, and any of several ranks may write a file last.
        return is_result(name) and not self._spec.tolerance and len(result.trainers) < 2

    def _undeclared(self, result: Recording, found: Mapping[str, Reading]) -> dict[str, Reading]:
        taken = {name for metric in self._metrics for name in (metric.name, metric.key)}
        if any(process.has_loss for process in result.trainers):
            taken.add(LOSS)
        return {name: reading for name, reading in found.items() if name not in taken}

    def _output(self, pattern: str) -> Output:
        try:
            files = tuple(map(self._file, files_written(pattern, self._view.cwd, self._before, MAX_OUTPUT_FILES)))
        except Unreadable as error:
            return Output(missing=str(error))
        if not any(file.parts for file in files):
            return Output(missing=f"{files[0].name} holds nothing to compare")
        return Output(files)

    def _file(self, path: Path) -> OutputFile:
        run_dir = self._view
        if path.is_relative_to(run_dir.out):
            name = f"{{out}}/{path.relative_to(run_dir.out)}"
        else:
            name = os.path.relpath(path, run_dir.cwd) if path.is_relative_to(run_dir.folder) else str(path)
        try:
            parts = read_parts(path, run_dir.folder)
        except Unreadable as error:
            raise Unreadable(f"{name} {error}") from None
        return OutputFile(name, tuple(p for p in parts if p.counts), tuple(p for p in parts if not p.counts))

    def _place(self, text: str, values: Mapping[str, str]) -> str:
        return self._workspace.redirect(fill(text, values), self._view)

    def _filled(self, metric: Metric, values: Mapping[str, str]) -> Metric:
        return replace(
            metric,
            pattern=metric.pattern and fill(metric.pattern, values, lambda value, _: re.escape(value)),
            file=metric.file and self._place(metric.file, values),
            key=metric.key and fill(metric.key, values),
        )
