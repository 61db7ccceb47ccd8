"""Sources of variation between runs. Each module records its source, and can control it for an experiment."""
