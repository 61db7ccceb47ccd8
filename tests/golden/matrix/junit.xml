<?xml version="1.0" encoding="utf-8"?>
<testsuites name="gpu-repro" tests="3" failures="1" errors="1" time="333.6">
  <testsuite name="training" tests="3" failures="1" errors="1" time="333.6">
    <testcase classname="gpu-repro.training" name="noise=none" time="128.4">
      <system-out>PASS  Reproducible as written and in deterministic mode.
      1 seed x 2 runs x 12 backward passes (the whole script), CPU, torch 2.13.0+cpu

mode            agreement   loss gap   eval_f1 gap   step time   cost
as written      bitwise     0          0             22.9 ms
deterministic   bitwise     0          0             24.0 ms     +5% (-2 to 12)

as written:      43.6 steps/s, 349 samples/s
deterministic:   41.7 steps/s, 334 samples/s</system-out>
    </testcase>
    <testcase classname="gpu-repro.training" name="noise=random" time="199.2">
      <failure message="Not reproducible in deterministic mode: runs part at step 1.">FAIL  Not reproducible in deterministic mode: runs part at step 1.
      1 seed x 2 runs x 12 backward passes (the whole script), CPU, torch 2.13.0+cpu

mode            agreement   loss gap   eval_f1 gap   step time   cost
as written      diverged    0.069      0.0011        23.2 ms
deterministic   diverged    0.041      0.0018        24.4 ms     +5% (-5 to 16)
As written, runs first differ at step 1, in the batch.
In deterministic mode, runs first differ at step 1, in the batch.

error[unseeded-rng]  Python's `random` is used before it is seeded
  --&gt; train.py:20   batch += random.random()
  This is its first use. The draw that reaches the model may be a later one.
  With every other source fixed, this one makes the runs part at step 1, in the batch.
  fix, confirmed by 2 identical runs: Put this at the top of the script, where every process runs it:
      import random
      random.seed(42)

as written:      43 steps/s, 344 samples/s
deterministic:   40.9 steps/s, 327 samples/s</failure>
    </testcase>
    <testcase classname="gpu-repro.training" name="noise=crash" time="6.0">
      <error message="Could not check.">ERROR  Could not check.

error  The deterministic run crashed with exit code 1.
  | no such data set
  The whole log is runs/case-3/006-deterministic-seed-1-run-1/log.txt in the output folder.</error>
    </testcase>
    <system-out>    case           verdict   as written   deterministic   cost
1   noise=none     pass      bitwise      bitwise         +5% (-2 to 12), deterministic
2   noise=random   fail      diverged     diverged
3   noise=crash    error     error        error

    final values   loss         eval_f1
1   noise=none     0.00203434   0.99797
2   noise=random   ~0.0119549   ~0.988187
~ is the mean of runs that differ.
Error in case 3: The deterministic run crashed with exit code 1.

error[unseeded-rng]  Python's `random` is used before it is seeded
  --&gt; train.py:20   batch += random.random()
  In case 2.
  This is its first use. The draw that reaches the model may be a later one.
  With every other source fixed, this one makes the runs part at step 1, in the batch.
  fix, confirmed by 2 identical runs: Put this at the top of the script, where every process runs it:
      import random
      random.seed(42)</system-out>
  </testsuite>
</testsuites>
