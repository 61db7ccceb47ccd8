name: lightning
script: train.py
args: --seed {seed}
metrics:
  val_accuracy: {file: lightning_logs/version_*/metrics.csv, curve: true}
outputs: [lightning_logs/version_*/checkpoints/*.ckpt]
