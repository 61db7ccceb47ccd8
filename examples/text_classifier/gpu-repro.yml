name: text-classifier
setup: python pretrain.py
script: train.py
args: --seed {seed} --output-dir {out}
seeds: [1, 2]
metrics:
  eval_f1: {file: "{out}/results.json"}
