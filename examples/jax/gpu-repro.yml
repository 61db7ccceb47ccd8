name: jax
script: train.py
args: --seed {seed} --output-dir {out}
metrics:
  loss: {pattern: 'loss: (\S+)', curve: true}
outputs: ["{out}/weights.npz"]
