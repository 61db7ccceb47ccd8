"""Where runs take place. To add a back end, subclass `interface.Backend` in a new module and list it in BACKENDS."""

import os
import pkgutil

from gpu_repro.execute.backends.interface import Backend, Needs
from gpu_repro.execute.backends.our_image import INSIDE, require_right_image
from gpu_repro.spec.model import Spec

LOCAL, CONTAINER = "local", "container"
# By the name that --backend takes. They are imported on use, as the container engine's client is slow to load.
BACKENDS = {
    LOCAL: "local:LocalBackend",
    CONTAINER: "container.backend:ContainerBackend",
}


def open_backend(name: str, needs: Needs) -> Backend:
    backend: Backend = pkgutil.resolve_name(f"{__name__}.{BACKENDS[name]}")(needs)
    return backend


def default_backend(spec: Spec) -> str:
    """Choose a container if the spec's `environment` names something to run in, unless we are in our image already."""
    if INSIDE in os.environ:
        require_right_image(spec)
        return LOCAL
    wants_image = any(environment.image or environment.needs_build for environment in spec.environments)
    return CONTAINER if wants_image else LOCAL
