name: trainer
script: train.py
args: >
  --seed {seed} --output_dir {out} --max_steps 60 --learning_rate 1e-3 --logging_steps 10
  --per_device_train_batch_size 64 --per_device_eval_batch_size 256 --save_strategy no --report_to none
# No `metrics`: all_results.json and trainer_state.json are found.
outputs: ["{out}/model.safetensors"]
