"""Let the probe seed an RNG, or pass a seeding call on, without that counting as one of the script's calls."""

import threading
from typing import Any

from ..patching import Function

_thread = threading.local()


def unrecorded(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Call `function` without recording or changing the seeding calls that it makes."""
    before, _thread.is_inside = is_unrecorded(), True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_inside = before


def is_unrecorded() -> bool:
    return getattr(_thread, "is_inside", False)
