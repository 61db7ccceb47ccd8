"""All that runs inside the user's process.

It needs only the standard library and the user's torch, and imports nothing from the rest of
gpu_repro: `boot/sitecustomize.py` loads this folder under a name of its own.
"""
