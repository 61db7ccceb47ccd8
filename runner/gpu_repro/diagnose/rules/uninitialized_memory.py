"""`uninitialized-memory`: memory from `torch.empty` or `numpy.empty` is read before it is written."""

from collections.abc import Iterator

from gpu_repro.diagnose.ablation import Suspect, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import MemoryAllocated
from gpu_repro.probe.protocol.settings import Intervention, Source
from gpu_repro.recording.run_folder import Recording


def suspects(zeroed: Recording) -> Iterator[Suspect]:
    """Yield each line that allocated memory in a run that filled it with zeros. Released, it is filled with ones."""
    for site, allocations in by_site([zeroed], MemoryAllocated).items():
        zeros = "np.zeros" if allocations[0].library == "numpy" else "torch.zeros"
        message = "memory from this line is read, or kept as the model's state, before it is written"
        fix = Fix(f"Initialise it, or create it with `{zeros}`.")
        finding = Finding(Code.UNINITIALIZED_MEMORY, Severity.WARNING, message, fix=fix).at(site)
        source = Source.MEMORY.at(site)
        yield Suspect(finding, Intervention(fills={source: 0}), Intervention(fills={source: 1}))
