name: lightning
script: train.py
args: --seed {seed}
metrics:
  val_accuracy: {pattern: 'val_accuracy: (\S+)'}
