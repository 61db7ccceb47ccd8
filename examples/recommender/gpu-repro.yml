name: recommender
script: train.py
args: --seed {seed}
metrics:
  rmse: {pattern: 'RMSE: (\S+)'}
