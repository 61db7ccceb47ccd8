<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpu-repro" tests="3" failures="1" errors="0" skipped="1" time="631.6">
  <testsuite name="text" tests="1" failures="0" errors="0" time="299.6">
    <testcase classname="gpu-repro.text" name="default" time="299.6">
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
  <testsuite name="vision" tests="1" failures="1" errors="0" time="332.0">
    <testcase classname="gpu-repro.vision" name="default" time="332.0">
      <failure message="Not reproducible in deterministic mode: runs part at step 1.">FAIL  Not reproducible in deterministic mode: runs part at step 1.
      1 seed x 2 runs x 12 backward passes (the whole script), CPU, torch 2.13.0+cpu

mode            agreement   loss gap   eval_f1 gap   step time   cost
as written      diverged    0.094      0.0049        29.0 ms
deterministic   diverged    0.077      0.0022        29.7 ms     inconclusive
As written, runs first differ at step 1, in the batch.
In deterministic mode, runs first differ at step 1, in the batch.
The cost is inconclusive: step times vary too much for so few runs.

error[unseeded-rng]  Python's `random` is used before it is seeded
  --&gt; train.py:21   batch += random.random()
  This is its first use. The draw that reaches the model may be a later one.
  With every other source fixed, this one makes the runs part at step 1, in the batch.
  fix, confirmed by 2 identical runs: Put this at the top of the script, where every process runs it:
      import random
      random.seed(42)

warning[flag-overridden]  the script turns deterministic algorithms off
  --&gt; train.py:16   torch.use_deterministic_algorithms(False)
  Deterministic mode held the switch against this line.
  next step: Change this line, or the option that leads to it, so that it has this effect:
      torch.use_deterministic_algorithms(True)

as written:      34.4 steps/s, 276 samples/s
deterministic:   33.7 steps/s, 269 samples/s</failure>
    </testcase>
  </testsuite>
  <testsuite name="audio" tests="1" failures="0" errors="0" skipped="1" time="0.0">
    <testcase classname="gpu-repro.audio" name="the whole check">
      <skipped message="Nothing in its `paths` changed." />
    </testcase>
  </testsuite>
</testsuites>
