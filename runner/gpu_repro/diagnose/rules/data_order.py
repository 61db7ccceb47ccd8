"""`data-order`: results are taken in the order in which workers finish."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.ablation import Suspect, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import CompletionOrderUsed
from gpu_repro.probe.protocol.settings import Source
from gpu_repro.recording.run_folder import Recording

IN_ORDER = {
    "DataLoader": Fix.python("Keep the loader's order:", "in_order=True"),
    "imap_unordered": Fix.python("Take the results in order:", "pool.imap(...)"),
    "as_completed": Fix.python("Take the futures in the order in which they were made:", "for future in futures: ..."),
}


def suspects(traced: Sequence[Recording]) -> Iterator[Suspect]:
    for site, (use, *_) in by_site(traced, CompletionOrderUsed).items():
        message = f"{use.api} hands over results in the order in which its workers finish"
        finding = Finding(Code.DATA_ORDER, Severity.WARNING, message, fix=IN_ORDER[use.api])
        yield Suspect.of(Source.COMPLETION_ORDER, site, finding.at(site))


def from_unknown_source(evidence: tuple[str, ...]) -> Finding:
    """The finding for runs that have the same batches in another order, where no known API explains that."""
    fix = Fix("Find what feeds this line in the order of finishing, such as a queue filled by threads.")
    message = "the same batches arrive in another order"
    return Finding(Code.DATA_ORDER, Severity.WARNING, message, evidence=evidence, fix=fix)
