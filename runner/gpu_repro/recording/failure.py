"""Why a run cannot be used as evidence, if it cannot."""

import signal

from gpu_repro.model.finding import Problem
from gpu_repro.probe.sources.frameworks import JAX, RAN, TENSORFLOW
from gpu_repro.recording.run_folder import Recording

HOST_MEMORY = "The machine ran out of memory. Use fewer workers or smaller batches."

HINTS = {
    "No module named 'torch'": "Activate the environment that has PyTorch, or name its Python in the command.",
    "invalid device ordinal": "If the script uses several GPUs, set `gpus_per_run` in the spec.",
    "CUDA out of memory": "The GPU ran out of memory. Lower the batch size, or free the card.",
    "the container ran out of memory": "The container ran out of memory. Use fewer workers or smaller batches.",
    "\nMemoryError": HOST_MEMORY,
    "can't allocate memory": HOST_MEMORY,
    "EOFError: EOF when reading a line": "Runs get no input. Pass the answer as an option, or pipe it in `command`.",
    "No space left on device": "The disk is full. Free some space, or point TMPDIR at a larger disk.",
    "UnimplementedError": "TensorFlow may have no deterministic version of this op. The log names it.",
    "FileNotFoundError": "Runs start in a copy of the project. List what lies outside it under `data`.",
}


def trouble_with(result: Recording) -> Problem | None:
    name = f"The {result.run.mode} run"
    whole_log = f"The whole log is {result.folder}/log.txt in the output folder."
    if fault := next((process.fault for process in result.processes if process.fault), None):
        advice = "The script itself was not affected. Please report this as a bug in gpu-repro."
        return Problem(f"{name} could not be observed: the probe failed.", advice, fault)
    if result.timed_out and not result.trainers and not any(result.notes("torch")):
        advice = "Shorten it with its own option, or raise `timeout`. `steps` can stop only a PyTorch script."
        return Problem(f"{name} timed out.", advice, result.log_tail)
    if result.timed_out:
        advice = "Stop it sooner with `steps` (--steps), or raise `timeout`."
        return Problem(f"{name} timed out after {result.step_count} steps.", advice, result.log_tail)
    unfinished = any(not process.ended for process in result.trainers)
    crashed = any(
        note.kind == "crash" for p in result.trainers or result.processes if not p.stopped for note in p.notes
    )
    # Once we have stopped the training, whatever was to follow it may fail.
    if result.exit_code and (unfinished or crashed or not result.stopped):
        hint = next((hint for text, hint in HINTS.items() if text in result.log_tail), "")
        return Problem(f"{name} {_death(result.exit_code)}.", f"{hint} {whole_log}".strip(), result.log_tail)
    if unfinished or crashed:
        return Problem(f"{name} had a training process that did not finish.", whole_log, result.log_tail)
    if not result.trainers:
        why = _why_unseen(result)
        return Problem(f"{name} took no step that we could see.", why, result.log_tail) if why else None
    if result.trainers[0].unit == "forward" and any(result.notes("unseen-backward")):
        advice = "Apply the gradients with a `torch.optim` optimizer, whose steps we can follow."
        return Problem(f"{name} takes gradients only inside torch.func, where we cannot see them.", advice)
    return None


def _death(exit_code: int) -> str:
    if exit_code == 128 + signal.SIGKILL:
        return f"crashed with exit code {exit_code}: a shell's code for SIGKILL, as happens when memory runs out"
    if -exit_code not in set(signal.Signals):
        return f"crashed with exit code {exit_code}"
    name = signal.Signals(-exit_code).name
    return f"was killed by {name}" + (", as happens when memory runs out" if name == "SIGKILL" else "")


def _why_unseen(result: Recording) -> str | None:
    """None if there were no steps to miss, and the run wrote something that can be compared instead."""
    if any(result.notes("torch")) and not {JAX, TENSORFLOW} & result.versions.keys():
        return (
            "It imported torch, but called no module, backward pass or optimizer. If it resumed from a "
            "finished checkpoint, give it an empty output folder with {out}."
        )
    if not any(result.notes(RAN)):
        return (
            "Either it is not a Python script, or the probe was not loaded. That enters through PYTHONPATH, so avoid "
            "python -I, -E and -S, and extend PYTHONPATH instead of replacing it."
        )
    if result.readings or result.outputs or result.found:
        return None
    wrote = f" It wrote these numbers: {', '.join(list(result.extras)[:20])}." if result.extras else ""
    return f"Without PyTorch, runs are compared by what they write. Declare that under `metrics` or `outputs`.{wrote}"
