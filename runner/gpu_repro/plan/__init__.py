"""From a spec to the cases and runs of a check."""
