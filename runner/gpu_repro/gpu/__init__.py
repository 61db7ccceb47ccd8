"""The machine's GPUs as NVML shows them: listing, choosing and monitoring them."""
