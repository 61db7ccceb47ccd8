"""What the host tells the probe about the resume check."""

from dataclasses import dataclass

from . import StrEnum


class State(StrEnum):
    """What a resumed run can lose."""

    WEIGHTS = "weights"  # buffers and averaged copies too
    OPTIMIZER = "optimizer"
    SCHEDULER = "scheduler"  # whatever sets the optimizer's rates
    SCALER = "scaler"
    GENERATOR = "generator"
    DATA = "data"  # the position in it
    MODE = "mode"  # `module.training`
    SAVING = "saving"  # whatever decides when a file is saved, such as the best score so far
    BUCKETS = "buckets"  # how DistributedDataParallel groups the gradients that it sums


# The global generators, as `StateDiffers` names them.
TORCH, CUDA, PYTHON, NUMPY = "torch's generator", "the CUDA generator", "Python's generator", "NumPy's generator"


@dataclass(frozen=True)
class CheckpointCopies:
    """Tells a run to copy its files when a checkpoint is whole."""

    folder: str  # to copy into, under the check's temporary one
    pattern: str = ""  # an absolute one that the checkpoint matches. Without it, the probe goes by what is saved.


@dataclass(frozen=True)
class Resumption:
    """A run that starts from such a copy, or that runs unbroken to keep the state which a resumed one should have."""

    copy: str  # its folder, under the check's temporary one
    checkpoint: str = ""  # relative to the run's folder
    files: tuple[str, ...] = ()  # all that was written with it
    keeps_state: bool = False  # the run is unbroken
    step: int = 0  # after which the state is kept
    unit: str = ""  # the `StepUnit` in which that is counted
    put_back: tuple[State, ...] = ()  # from the kept state. Unless it is empty, all of that is also compared.
    after_loading: bool = True  # generators are put back as soon as it has loaded, and not only when it begins to train
