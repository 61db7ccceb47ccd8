"""The files through which the host and a run that shares the machine speak. They lie beside the run's records.

Files need no set-up in a container, and survive a fork unharmed.
"""

from . import StrEnum

GATE = "gate.lock"  # the host holds a lock on it until the run has the machine to itself
WAITING = "gate.waiting"  # made by a timing run that has started up, and waits for that
PLAN = "gate.plan"  # a timing run's `TimingPlan`, written before it may go on
ALONE = "gate.alone"  # any of its processes may write the name of a SerialReason, and a detail


class SerialReason(StrEnum):
    """Why a run cannot share the machine. The value is what the user is told, with a detail in the braces."""

    MEMORY = "memory may be short"
    OUTSIDE_FILE = "the script uses {}, outside its copy of the project"
    PORT = "the script's ranks meet at an address of its own choosing"
    FRAMEWORK = "the script uses JAX or TensorFlow"
    AUTOTUNING = "the script chooses kernels by timing them"
