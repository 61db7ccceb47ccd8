"""Decide whether a run is usable as evidence, and explain it if it is not."""

import signal
from typing import TYPE_CHECKING

from gpu_repro.model.finding import Problem
from gpu_repro.probe.protocol.events import Crashed, RanWithoutTorch, TorchImported, UnseenBackward
from gpu_repro.probe.protocol.hidden_probe import KEEP_THE_PROBE
from gpu_repro.probe.protocol.settings import JAX, TENSORFLOW, StepUnit

if TYPE_CHECKING:
    from gpu_repro.recording.run_folder import Recording

HOST_MEMORY = "The machine ran out of memory. Use fewer workers or smaller batches."
TOO_FEW_GPUS = "The script needs more GPUs than it got. Set `gpus_per_run`, and allow that many with --gpus."

# Advice for a run that crashed, by a text in the end of its log.
HINTS = {
    "No module named 'torch'": "Activate the environment that has PyTorch, or name its Python in the command.",
    "invalid device ordinal": TOO_FEW_GPUS,
    "Duplicate GPU detected": TOO_FEW_GPUS,
    "no kernel image is available": "This torch was not built for this GPU's model. Install a build that was.",
    "torchvision::nms does not exist": "torchvision was built for another torch. Install the two together.",
    "CUDA out of memory": "The GPU ran out of memory. Lower the batch size, or free the GPU.",
    "the container ran out of memory": "The container ran out of memory. Use fewer workers or smaller batches.",
    "\nMemoryError": HOST_MEMORY,
    "can't allocate memory": HOST_MEMORY,
    "EOFError: EOF when reading a line": "Runs get no input. Pass the answer as an option, or pipe it in `command`.",
    "No space left on device": "The disk is full. Free some space, or point TMPDIR at a larger disk.",
    "UnimplementedError": "TensorFlow may have no deterministic version of this op. The log names it.",
    "FileNotFoundError": "Runs start in a copy of the project. List what lies outside it under `data`.",
}


def failure_of(recording: "Recording") -> Problem | None:
    """Return why a run is not usable, such as a crash, a timeout or a fault of the probe. None if it is usable."""
    name = f"The {recording.run.mode} run"
    whole_log = f"The whole log is {recording.folder}/log.txt in the output folder."
    if fault := next((process.fault for process in recording.processes if process.fault), None):
        advice = "The script itself was not affected. Please report this as a bug in gpu-repro."
        return Problem(f"{name} could not be observed: the probe failed.", advice, fault)
    if recording.exit.escaped is not None:
        message = f"{name} could not be observed: the probe was not loaded in `{recording.exit.escaped}`."
        return Problem(message, f"That process uses PyTorch, so it may train. {KEEP_THE_PROBE}")
    if recording.exit.timed_out and not recording.has_steps and not any(recording.events(TorchImported)):
        advice = "Shorten it with its own option, or raise `timeout`. `steps` can stop only a PyTorch script."
        return Problem(f"{name} timed out.", advice, recording.log_tail)
    if recording.exit.timed_out:
        advice = "Stop it sooner with `steps` (--steps), or raise `timeout`."
        return Problem(f"{name} timed out after {recording.step_count} steps.", advice, recording.log_tail)
    unfinished = any(not process.ended for process in recording.trainers)
    crashed = _has_crashed(recording)
    # Once we have stopped the training, whatever was to follow it may fail. The other tests of a suite may not.
    is_cut_off = any(process.stopped and not process.test for process in recording.processes)
    if recording.exit.code and (unfinished or crashed or not is_cut_off):
        hint = next((hint for text, hint in HINTS.items() if text in recording.log_tail), "")
        return Problem(
            f"{name} {_describe_exit(recording.exit.code)}.", f"{hint} {whole_log}".strip(), recording.log_tail
        )
    if unfinished or crashed:
        return Problem(f"{name} had a training process that did not finish.", whole_log, recording.log_tail)
    why = None if recording.has_steps else _why_no_steps(recording)
    if recording.events(UnseenBackward) and (
        recording.trainer.unit == StepUnit.FORWARD if recording.has_steps else why
    ):
        advice = "Apply the gradients with a `torch.optim` optimizer, whose steps we can follow."
        return Problem(f"{name} takes gradients only inside torch.func, where we cannot see them.", advice)
    if why:
        return Problem(f"{name} took no step that we could see.", why, recording.log_tail)
    return None


def _has_crashed(recording: "Recording") -> bool:
    """Whether a trainer that we did not stop ended in an exception. In a run without steps, any process counts."""
    processes = recording.trainers if recording.has_steps else recording.processes
    return any(isinstance(event, Crashed) for process in processes if not process.stopped for event in process.events)


def _describe_exit(exit_code: int) -> str:
    """Say how a run ended, in words that follow its name. A negative code is a signal."""
    if exit_code == 128 + signal.SIGKILL:
        return f"crashed with exit code {exit_code}: a shell's code for SIGKILL, as happens when memory runs out"
    if -exit_code not in set(signal.Signals):
        return f"crashed with exit code {exit_code}"
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return "was killed by SIGKILL, as happens when memory runs out"
    return f"was killed by {name}"


def _why_no_steps(recording: "Recording") -> str | None:
    """Explain why we saw no steps.

    Returns None if there were none to miss, and the run wrote something that can be compared instead.
    """
    if any(recording.events(TorchImported)) and not {JAX, TENSORFLOW} & recording.versions.keys():
        return (
            "It imported torch, but called no module, backward pass or optimizer. If the file only defines "
            "things, check the one that starts the training. If it resumed from a finished checkpoint, give it an "
            "empty output folder with {out}."
        )
    if not any(recording.events(RanWithoutTorch)):
        return f"Either it is not a Python script, or the probe was not loaded. {KEEP_THE_PROBE}"
    if recording.readings or recording.outputs or recording.undeclared_results:
        return None
    wrote = f" It wrote these numbers: {', '.join(list(recording.undeclared)[:20])}." if recording.undeclared else ""
    return f"Without PyTorch, runs are compared by what they write. Declare that under `metrics` or `outputs`.{wrote}"
