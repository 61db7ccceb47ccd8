"""Run many ops or models under every tracer, and compare the results with untraced ones: `python -m sweep --help`."""
