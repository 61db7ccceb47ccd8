"""Read metrics from a run's log and files."""
