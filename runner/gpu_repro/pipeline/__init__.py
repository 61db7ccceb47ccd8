"""Drive a check from the spec to the report: `run_check` with real runs, or `replay` from stored ones."""
