"""The sets of torch and CUDA wheels that our image can hold, and which of them a machine can run."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_repro.gpu.devices import Gpu
from gpu_repro.gpu.driver import OLDEST_DRIVER


@dataclass(frozen=True)
class CudaSet:
    """One of the lock files."""

    cuda: str
    torch: str
    oldest_capability: tuple[int, int]
    processors: tuple[str, ...]  # on others, PyPI's torch has no CUDA

    @property
    def major(self) -> str:
        return self.cuda.partition(".")[0]

    def obstacle(self, gpus: Sequence[Gpu], driver: str | None) -> str | None:
        """Say why it cannot run on these GPUs, if it cannot. What NVML does not tell is no obstacle."""
        name, oldest = f"CUDA {self.cuda}", OLDEST_DRIVER[int(self.major)]
        for gpu in gpus:
            if gpu.capability and gpu.capability < self.oldest_capability:
                needed, found = (".".join(map(str, one)) for one in (self.oldest_capability, gpu.capability))
                return f"{name} needs compute capability {needed}, and the {gpu.name} has {found}"
        if gpus and driver and int(driver.partition(".")[0]) < oldest:
            return f"{name} needs driver {oldest}, and this is {driver}"
        if gpus and platform.machine() not in self.processors:
            return f"{name} has no torch for {platform.machine()}"
        return None


CUDA_SETS = (  # the preferred one first
    CudaSet("13.0", "2.13.0", (7, 5), ("x86_64", "aarch64")),
    CudaSet("12.8", "2.10.0", (7, 0), ("x86_64",)),
)


def first_that_runs(sets: Sequence[CudaSet], gpus: Sequence[Gpu], driver: str | None) -> CudaSet | str:
    """Return the first of the sets that runs on these GPUs, or else the reasons why none does."""
    obstacles = [one.obstacle(gpus, driver) for one in sets]
    return sets[obstacles.index(None)] if None in obstacles else "; ".join(filter(None, obstacles))
