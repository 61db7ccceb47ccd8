"""Read the trainer_state.json that Hugging Face's Trainer writes."""

from collections.abc import Sequence
from pathlib import Path

from gpu_repro.recording.metrics.sources import MetricSource, json_files


def _earlier_checkpoints(paths: Sequence[Path]) -> list[Path]:
    """Return the state files of all checkpoints but the last, since each checkpoint repeats the whole log so far."""
    in_checkpoints = [path for path in paths if path.match("checkpoint-*/trainer_state.json")]
    return in_checkpoints[:-1]


SOURCE = MetricSource(
    well_known_names=r"trainer_state\.json",
    reads=lambda path: path.name == "trainer_state.json",
    samples=json_files.SOURCE.samples,
    skipped_files=_earlier_checkpoints,
    optional_prefix="log_history.",  # the list that holds its curves
)
