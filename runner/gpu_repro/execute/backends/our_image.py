"""How a check knows that it runs inside our own image, and whether that is the image which the spec asks for."""

import os

from gpu_repro.errors import UserError
from gpu_repro.spec.model import Spec

INSIDE = "GPU_REPRO_INSIDE"  # our image sets it to its own name
STARTED_FROM = "GPU_REPRO_IMAGE"  # the line from `gpu-repro image` sets it to the image's id


def require_right_image(spec: Spec) -> None:
    """Refuse to check in another environment than the spec's, which would answer another question."""
    if len({(e.image, e.dockerfile, e.requirements, e.packages) for e in spec.environments}) > 1:
        raise UserError("The cases need different images, and this is one container.", "Run the check on the host.")
    wanted = spec.environments[0]
    is_other_image = wanted.image is not None and _repository(wanted.image) != _repository(os.environ[INSIDE])
    if STARTED_FROM not in os.environ and (is_other_image or wanted.needs_build):
        raise UserError(
            "This image was not built for the spec's `environment`.",
            "On the host, `gpu-repro image` builds the one that is, and prints its `docker run` line. "
            "To check in this image anyway, pass --backend local.",
        )


def _repository(image: str) -> str:
    """Return an image's name without its tag and digest."""
    folder, _, name = image.partition("@")[0].rpartition("/")
    return f"{folder}/{name.partition(':')[0]}"
