"""What `gpu-repro init` writes."""
