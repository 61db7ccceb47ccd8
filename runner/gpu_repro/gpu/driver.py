"""Which NVIDIA driver a CUDA version needs."""

from gpu_repro.model.finding import Problem

OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
OLD_DRIVER_ADVICE = (
    "Update the driver, or use a torch built for an older CUDA. Our image for CUDA 12.8, with the tag "
    "`-cuda12.8`, runs on drivers from 525."
)


def driver_too_old(needed: str | None, supported: str | None) -> Problem | None:
    """Return a problem if torch needs a newer CUDA than the driver supports.

    Only the major versions count, as a driver runs every release of one that it knows.
    """
    if not needed or not supported:
        return None
    major = int(needed.split(".")[0])
    if major <= int(supported.split(".")[0]):
        return None
    oldest = f", which needs driver {OLDEST_DRIVER[major]} or newer" if major in OLDEST_DRIVER else ""
    return Problem(
        f"The NVIDIA driver is too old for the image: it supports CUDA {supported}, "
        f"and the image's torch is built for CUDA {needed}{oldest}.",
        OLD_DRIVER_ADVICE,
    )
