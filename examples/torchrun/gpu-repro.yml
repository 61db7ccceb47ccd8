name: torchrun
command: torchrun --nproc-per-node 2 train.py
args: --seed {seed} --output-dir {out}
metrics:
  test_mse: {file: "{out}/results.json"}
outputs: ["{out}/model.pt"]
