"""What a run leaves besides its records: its declared metrics."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpu_repro.execute.metrics import file_state, read_metric
from gpu_repro.execute.workspace import View, Workspace
from gpu_repro.results import Result
from gpu_repro.spec.model import Metric, Spec
from gpu_repro.spec.placeholders import fill


class Collector:
    """Made before the run starts, so that it can tell what the run wrote from what was there."""

    def __init__(self, spec: Spec, workspace: Workspace, view: View, values: Mapping[str, str]) -> None:
        self._workspace = workspace
        self._view = view
        self._metrics = [self._filled(metric, values, view) for metric in spec.metrics]
        self._before = {m.name: file_state(view.cwd / m.file) if m.file else None for m in self._metrics}

    def complete(self, result: Result) -> Result:
        """Call it before the view is deleted."""
        view = self._view
        readings = {m.name: read_metric(m, view.log, view.cwd, self._before[m.name]) for m in self._metrics}
        return replace(result, readings=readings)

    def _filled(self, metric: Metric, values: Mapping[str, str], view: View) -> Metric:
        return replace(
            metric,
            pattern=metric.pattern and fill(metric.pattern, values, lambda value, _: re.escape(value)),
            file=metric.file and self._workspace.redirect(fill(metric.file, values), view),
            key=metric.key and fill(metric.key, values),
        )
