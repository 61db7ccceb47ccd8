"""Which NVIDIA driver a CUDA version needs."""

from gpu_repro.model.finding import Problem

OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
OLD_DRIVER_ADVICE = (
    "Update the driver, or use a torch built for an older CUDA. With our image, `environment: {cuda: 12.8}` "
    "or the `-cuda12.8` tag runs on drivers from 525."
)


def driver_too_old(needed: str | None, supported: str | None) -> Problem | None:
    """Both are CUDA versions. A driver runs every release of a major version that it knows."""
    if not needed or not supported or (major := int(needed.split(".")[0])) <= int(supported.split(".")[0]):
        return None
    oldest = f", which needs driver {OLDEST_DRIVER[major]} or newer" if major in OLDEST_DRIVER else ""
    return Problem(
        f"The NVIDIA driver is too old for the image: it supports CUDA {supported}, "
        f"and the image's torch is built for CUDA {needed}{oldest}.",
        OLD_DRIVER_ADVICE,
    )
