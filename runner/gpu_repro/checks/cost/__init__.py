"""What determinism costs in step time, and the cheapest mode that is reproducible."""
