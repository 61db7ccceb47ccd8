name: tensorflow
script: train.py
args: --seed {seed} --output-dir {out}
# No `metrics`: history.csv is found.
outputs: ["{out}/model.keras"]
