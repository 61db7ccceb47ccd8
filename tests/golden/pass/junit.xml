<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpu-repro" tests="1" failures="0" errors="0" time="307.2">
  <testsuite name="training" tests="1" failures="0" errors="0" time="307.2">
    <testcase classname="gpu-repro.training" name="default" time="307.2">
      <system-out>PASS  Reproducible as written and in deterministic mode.
      3 seeds x 2 runs x 12 backward passes (the whole script), CPU, torch 2.13.0+cpu
      Also compared: 1 output file ({out}/model.pt).

mode            agreement   loss gap   eval_f1 gap   step time   cost
as written      bitwise     0          0             23.5 ms
deterministic   bitwise     0          0             23.5 ms     +0% (-4 to 4)
eval_f1 over seeds: 0.9968 +/- 0.0035 (mean 0.9881 to 1.005), at step 12.
loss over seeds: 0.003245 +/- 0.0035 (mean -0.005457 to 0.01195), at step 12.
With 3 seeds, a difference in eval_f1 under 0.0079 means nothing, and it takes 23 seeds to see one of 0.003.
The seed moves the initial weights and the data order.

as written:      42.5 steps/s, 340 samples/s
deterministic:   42.5 steps/s, 340 samples/s</system-out>
    </testcase>
  </testsuite>
</testsuites>
