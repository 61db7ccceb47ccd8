"""Time any training script in each mode with plain processes: no probe, and one mode for each process.

The processes start together and then take turns on the GPU, so that drift affects all alike. This is what a check's
timing run is held against.
"""

import contextlib
import math
import os
import runpy
import socket
import statistics
import subprocess
import sys
import time

MODES = ("as-written", "deterministic", "lean")
TURN_STEPS = 6  # the first is not timed
TURNS = 6  # nor is the first turn


def step_times(command, folder, processes):
    """Return, for each mode, the median step time in milliseconds of each of so many processes."""
    return take_turns([(mode, mode, []) for mode in MODES] * processes, command, folder, TURN_STEPS)


def take_turns(starts, command, folder, turn_steps):
    """The same for processes that are each given as a name, a mode, and the words before `python`."""
    from gpu_repro.model.enums import Mode
    from gpu_repro.plan.modes import intervention_for

    with contextlib.ExitStack() as stack:
        workers = []
        for name, mode, launcher in starts:
            ours, theirs = socket.socketpair()
            words = [*launcher, sys.executable, __file__, mode, str(theirs.fileno()), str(turn_steps), *command]
            env = os.environ | intervention_for(Mode(mode), {}).variables
            process = subprocess.Popen(
                words, cwd=folder, env=env, pass_fds=[theirs.fileno()], stdout=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            theirs.close()
            workers.append((name, ours.makefile("rw")))
        for _, line in workers:
            line.readline()
        times = {line: [] for _, line in workers}
        for turn in range(TURNS):
            for _, line in workers[:: -1 if turn % 2 else 1]:
                print(file=line, flush=True)
                milliseconds = float(line.readline())
                times[line] += [milliseconds] if turn else []
    return {name: [statistics.median(times[line]) for own, line in workers if own == name] for name, _ in workers}


def cost(times, name, baseline):
    """Return the ratio of two step times with its 95% interval, in which each process is one observation."""
    from gpu_repro.util.student_t import t_critical

    count = len(times[name])
    variance = statistics.fmean(statistics.variance(map(math.log, found)) for found in times.values())
    margin = math.exp(t_critical(len(times) * (count - 1)) * math.sqrt(2 * variance / count))
    ratio = statistics.geometric_mean(times[name]) / statistics.geometric_mean(times[baseline])
    return {"ratio": ratio, "low": ratio / margin, "high": ratio * margin}


def cost_text(cost):
    """Format a cost in percent, with its interval."""
    if not cost:
        return "inconclusive"
    ratio, low, high = (100 * (cost[key] - 1) for key in ("ratio", "low", "high"))
    return f"{ratio:+.2f}% ({low:+.2f} to {high:+.2f})"


def work(mode, line, turn_steps, script):
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    if mode != "as-written":
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.deterministic = True
        type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda _, value: None)
        torch.utils.deterministic.fill_uninitialized_memory = mode == "deterministic"
    steps, started = None, 0.0  # in this turn

    def end_turn(milliseconds=0.0):
        nonlocal steps
        torch.cuda.empty_cache()
        print(milliseconds, file=line, flush=True)
        line.readline()
        steps = 0

    def before_first_call(module, inputs):
        if next(module.parameters(), None) is None:  # a transform, which a loader's worker may call
            return
        hook.remove()
        if not hasattr(module, "_orig_mod"):  # a compiled model waits after its first step, so that all compile at once
            end_turn()

    def after_step(*_):
        nonlocal steps, started
        if steps is None:
            end_turn()
            return
        steps += 1
        if steps in (1, turn_steps):
            torch.cuda.synchronize()
            before, started = started, time.perf_counter()
            if steps == turn_steps:
                end_turn((started - before) / (turn_steps - 1) * 1e3)

    hook = torch.nn.modules.module.register_module_forward_pre_hook(before_first_call)
    register_optimizer_step_post_hook(after_step)
    sys.argv, sys.path[0] = script, os.path.dirname(os.path.abspath(script[0]))
    runpy.run_path(script[0], run_name="__main__")


if __name__ == "__main__":
    work(sys.argv[1], socket.socket(fileno=int(sys.argv[2])).makefile("rw"), int(sys.argv[3]), sys.argv[4:])
