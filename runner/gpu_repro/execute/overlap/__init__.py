"""Let runs start together and then take turns on the GPU, so that a check is faster than its runs in a row."""
