"""The probe: the code that runs inside the user's training process and records what it does.

`boot/sitecustomize.py` loads this folder under a name of its own and calls `start` (or `exec_mode`). It needs only the
standard library and the user's torch, and imports nothing from the rest of gpu_repro.

- `protocol/`: the settings that it gets and the records that it writes, shared with the host.
- `sources/`: sources of variation, such as RNGs and directory listings. Installed at start-up.
- `steps/`: detects training steps and records them, with `fingerprint/`. Installed once the script imports torch.
- `checkpoints/`: splits a saved file into parts with a digest each, for `saves.py` and for the host.
- `trace/`: op-level instruments, for follow-up runs only.
- `gate.py`: waits until the run has the machine to itself.
"""
