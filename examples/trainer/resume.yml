name: trainer resumed
script: train.py
# An epoch has 16 steps, so the checkpoint at step 10 lies in the middle of one.
args: >
  --seed {seed} --output_dir {out} --max_steps 24 --save_steps 10 --learning_rate 1e-3
  --per_device_train_batch_size 256 --per_device_eval_batch_size 256 --report_to none
resume:
  args: --resume_from_checkpoint {checkpoint}
