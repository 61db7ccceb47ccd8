name: tutorial
script: train.py
args: --seed {seed}
device: cpu
metrics:
  f1: {pattern: 'F1: (\S+)'}
