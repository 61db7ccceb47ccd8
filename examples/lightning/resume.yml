name: lightning resumed
script: train.py
args: --seed {seed}
resume:
  args: --resume {checkpoint}
