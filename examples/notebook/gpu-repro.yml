name: notebook
script: train.ipynb
metrics:
  accuracy: {pattern: 'accuracy: (\S+)'}
