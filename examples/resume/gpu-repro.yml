name: resume
script: train.py
args: --seed {seed} --workers {workers} --output-dir {out}
matrix:
  workers: [0, 2]
must_agree: [workers]
resume:
  args: --resume {checkpoint}
  require: bitwise
