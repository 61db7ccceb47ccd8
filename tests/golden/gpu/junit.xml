<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpu-repro" tests="1" failures="0" errors="0" time="135.0">
  <testsuite name="bert" tests="1" failures="0" errors="0" time="135.0">
    <testcase classname="gpu-repro.bert" name="precision=bf16" time="135.0">
      <system-out>PASS  Reproducible in deterministic mode. As written, runs diverge at step 1. This change moves the numbers.
      Differs from the base (main, 4707285) from step 12, in the loss. These differ, and did not count: train_runtime. Beyond seed noise: eval_f1. Step time: +2% (1 to 3). Not tested: the change to requirements.txt.
      precision=bf16: 3 seeds x 2 runs x 200 optimizer steps (we stopped the script there), NVIDIA H200, torch 2.13.0, CUDA 13.0, cuDNN 9.20
      Also compared: 16 evaluation calls, 2 saved files, 5 metrics, 1 output file ({out}/model.safetensors).

mode            agreement   loss gap   eval_f1 gap   eval_loss gap   eval_recall gap   step time   cost
as written      diverged    0.004      0.019         0.006           0.02              16.3 ms
deterministic   bitwise     0          0             0               0                 28.2 ms     +73% (72 to 74)
lean            bitwise     0          0             0               0                 16.4 ms     +1% (0 to 2)
As written, runs first differ at step 1, in the gradient of bert.embeddings.token_type_embeddings.weight.
As written, eval_f1 differs by 0.019, and its tolerance is 0.01.
Our deterministic kernels replaced aten::cumsum.

gap between runs   as written   deterministic   lean
eval_acc           0.01         0               0
No run-to-run gap in 1 more metric: epoch.

metric    base    now     change   vs. seed noise
eval_f1   0.714   0.763   +0.049   beyond it (+/- 0.025)
loss      0.22    0.21    -0.01    within it (+/- 0.03)

warning  One timing run ended early, so the cost rests on fewer steps.
  | step 180: loss 0.2214
  | Terminated
  The whole log is runs/case-1/019-lean-seed-1-timing/log.txt in the output folder.

warning[nondeterministic-op]  aten::embedding_dense_backward gives different results on equal inputs
  --&gt; train.py:41   loss = model(**batch).loss   (bert.embeddings.token_type_embeddings)
      in transformers/models/bert/modeling_bert.py:180 (BertEmbeddings.forward)
  It ran twice on equal inputs at step 1, and 212 of 1,536 values differed.

warning[no-deterministic-kernel]  strict mode refuses aten::cumsum
  --&gt; model.py:17   positions = mask.cumsum(-1)
  fix, confirmed by 2 identical runs: Add this to the spec:
      replacements: true

note[no-deterministic-kernel]  strict mode refuses aten::histc
  --&gt; train.py:58   log(torch.histc(logits))
  allowed: it is only logged

note[low-sm-activity]  the GPU waits for data
  A step spends 34% of its time in the DataLoader.
  next step: Use more loader workers, or a larger batch.

Fix, confirmed by 2 identical runs, at +1% step time. Apply it with `gpu-repro fix`.
  train.py:8  + torch.use_deterministic_algorithms(True)
              + torch.utils.deterministic.fill_uninitialized_memory = False
  Export CUBLAS_WORKSPACE_CONFIG=:4096:8 as well.

recipe  lean mode, confirmed by 2 identical runs
  Before Python starts:
      export CUBLAS_WORKSPACE_CONFIG=:4096:8
  Its lines for the script are in the fix above.
  `gpu-repro exec -- COMMAND` applies it with no edit, from recipe.json in the results.

Not compared: queue_depth in results.json (ignored by the spec: it depends on the loader's speed).
Not compared: 2 timings (train_runtime, epoch_times).
eval_f1 over seeds: 0.763 +/- 0.011 (mean 0.7357 to 0.7903), run to run +/- 0.009, at step 200.
loss over seeds: 0.21 +/- 0.01 (mean 0.1852 to 0.2348), run to run +/- 0.002, at step 200.
With 3 seeds, a difference in eval_f1 under 0.025 means nothing, and it takes 20 seeds to see one of 0.01. The run-to-run gap is about as large as a change of seed.
The seed moves the initial weights, but not the data order.

switch                      against      cost
fill_uninitialized_memory   lean         +71% (69 to 73)
cudnn.deterministic         as written   inconclusive: step times vary too much

op, time per step                as written   deterministic
aten::fill_                      0.21 ms      9.8 ms
aten::embedding_dense_backward   0.34 ms      0.52 ms

as written:      61.3 steps/s, 1,963 samples/s, 2 GiB, 4.2 J/step, 412 W, 1,980 MHz, SMs 61%
deterministic:   35.5 steps/s, 1,135 samples/s, 2 GiB, 4.2 J/step, 398 W, 1,965 MHz, utilisation 97%
lean:            61 steps/s, 1,951 samples/s, 2 GiB, 4.2 J/step, 412 W, 1,980 MHz, SMs 61%
Telemetry: SM activity needs admin rights.</system-out>
    </testcase>
  </testsuite>
</testsuites>
