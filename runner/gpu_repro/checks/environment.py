"""Did the runs take place as the spec asks: on a GPU, with the pinned versions, and on data that stayed the same?"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.gpu.driver import OLD_DRIVER_ADVICE
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.model.report import LIBRARIES
from gpu_repro.probe.protocol.events import EnvironmentUsed
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.environment import satisfies

TORCH_ON_OLD_DRIVER = b"The NVIDIA driver on your system is too old"
LOG_HEAD_BYTES = 1 << 20


class RightEnvironment(Check):
    reads_follow_ups = True

    def run(self, case: CaseContext) -> Outcome:
        usable = case.compared.usable(case.spec.require)
        pins = case.spec.environments[0].pins
        problems = [
            *(_gpu_problems(usable) if case.request.needs_gpu else ()),
            *map(_data_changed, case.changed_data()),
            *pin_problems(pins, [recording for recording in case.recordings if not recording.run.base]),
            *case.machine.problems,
        ]
        if not case.machine.facts:  # an image's driver was checked before the runs
            problems += _old_driver_in_log(case.recordings[0].path / "log.txt")
        from_torch = [key for key in pins if key != "python"]
        if from_torch and usable and not any(recording.has_steps for recording in usable):
            message = f"The pins on {', '.join(from_torch)} were not checked: we learn those versions from PyTorch."
            problems.append(Problem(message, "Pin them in the requirements instead.", severity=Severity.WARNING))
        sample = next((recording for recording in (*usable, *case.recordings) if recording.versions), None)
        versions, used = (sample.versions, _environment_used(sample)) if sample else ({}, EnvironmentUsed({}, {}))
        fields = CaseFields(environment={**versions, **used.machine, **case.machine.facts}, libraries=used.libraries)
        return Outcome(problems=problems, fields=fields)


def _environment_used(recording: Recording) -> EnvironmentUsed:
    """Return the CPU, threads and libraries of the process that trained, or else of the one that imported most."""
    events = recording.trainer.events if recording.has_steps else recording.events(EnvironmentUsed)
    found = (event for event in events if isinstance(event, EnvironmentUsed))
    return max(found, key=lambda event: len(event.libraries), default=EnvironmentUsed({}, {}))


def _gpu_problems(recordings: Sequence[Recording]) -> Iterator[Problem]:
    if any("device" not in recording.versions for recording in recordings if not recording.has_steps):
        message = "This check asks for a GPU, and we can tell that one was used only with PyTorch, TensorFlow and JAX."
        yield Problem(message, "Set `device: auto` without --gpus, or `device: cpu`.")
    elif any(map(_only_on_cpu, recordings)):
        yield Problem(
            "The script never used a GPU, and this check asks for one.",
            "See whether the framework finds CUDA here, and whether the script moves its model there. "
            "To check on the CPU, set `device: cpu`.",
        )


def _only_on_cpu(recording: Recording) -> bool:
    each_process = [process.versions for process in recording.trainers] or [recording.versions]
    return all(versions.get("device") == "CPU" for versions in each_process)


def _data_changed(path: str) -> Problem:
    return Problem(
        f"The shared data at {path} changed during the check, so the runs did not start alike.",
        "Create or download it in `setup`, or take it out of `data` so that each run has its own copy.",
    )


def pin_problems(pins: Mapping[str, str], recordings: Sequence[Recording]) -> Iterator[Problem]:
    """Compare the spec's pinned versions with what the runs really loaded."""
    trained = [process.versions for recording in recordings for process in recording.trainers if process.versions]
    for key, pin in pins.items():
        loaded = trained
        if key == "python" and not trained:  # the probe learns it without torch too
            loaded = [recording.versions for recording in recordings if key in recording.versions]
        pinned = f"The spec pins {LIBRARIES.get(key, key.capitalize())} {pin}"
        found = {versions[key] for versions in loaded if key in versions}
        if wrong := sorted(version for version in found if not satisfies(version, pin)):
            advice = (
                "The torch wheel decides which torch, CUDA and cuDNN load, whatever the base image has. "
                f"Install the one that you mean, or change `environment.{key}`."
            )
            if key == "python":
                advice = "Activate an environment that has it, or pass --backend container to have one built."
            yield Problem(f"{pinned}, and the runs loaded {' and '.join(wrong)}.", advice)
        elif loaded and not found and all(versions.get("device") == "CPU" for versions in loaded):
            yield Problem(f"{pinned}, and the runs used no GPU.", "Check on a GPU, or remove the pin.")
        elif loaded and not found:
            advice = "It had no part in this result, so the pin was not checked."
            yield Problem(f"{pinned}, which the runs never loaded.", advice, severity=Severity.WARNING)


def _old_driver_in_log(log: Path) -> Iterator[Problem]:
    """Look for torch's warning that the driver is too old, after which it falls back to the CPU."""
    with log.open("rb") as file:
        if TORCH_ON_OLD_DRIVER in file.read(LOG_HEAD_BYTES):
            yield Problem("The NVIDIA driver is too old for this torch.", OLD_DRIVER_ADVICE, severity=Severity.WARNING)
