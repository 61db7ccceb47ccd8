<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpu-repro" tests="1" failures="0" errors="0" time="299.6">
  <testsuite name="training" tests="1" failures="0" errors="0" time="299.6">
    <testcase classname="gpu-repro.training" name="default" time="299.6">
      <system-out>PASS  Reproducible as written and in deterministic mode. This change moves the numbers.
      Differs from the base (main, 4707285) from step 1, in the weight model.weight and 1 more. Step time is inconclusive: step times vary too much for so few runs.
      1 seed x 2 runs x 12 backward passes (the whole script), CPU, torch 2.13.0+cpu

mode            agreement   loss gap   eval_f1 gap   step time   cost
as written      bitwise     0          0             26.9 ms
deterministic   bitwise     0          0             24.0 ms     inconclusive
The cost is inconclusive: step times vary too much for so few runs.

metric    base       now         change    vs. seed noise
loss      0.002034   8.822e-05   -0.0019   too few seeds to tell
eval_f1   0.998      0.9999      +0.0019   too few seeds to tell

as written:      37.1 steps/s, 297 samples/s
deterministic:   41.6 steps/s, 333 samples/s</system-out>
    </testcase>
  </testsuite>
</testsuites>
