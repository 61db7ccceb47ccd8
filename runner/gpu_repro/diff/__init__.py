"""`gpu-repro diff`: where two recordings, or two checkpoints, first differ."""
