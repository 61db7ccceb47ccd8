"""`data-order`: results are taken in the order in which workers finish."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.compare.line_values import Origin
from gpu_repro.diagnose.rule import Cause, Divergence, Rule, by_site
from gpu_repro.diagnose.rules.varying_value import finding_at
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.patch.changes import TakeInOrder
from gpu_repro.probe.protocol.events import CompletionOrderUsed
from gpu_repro.probe.protocol.settings import Source
from gpu_repro.recording.run_folder import Recording

IN_ORDER = {
    "DataLoader": "Keep the loader's order, with `in_order=True`.",
    "imap_unordered": "Take the results in order, with `imap`.",
    "as_completed": "Take the futures in the order in which they were made.",
}
QUEUES = ("queue.py", "queues.py", "connection.py")  # in Python's own library
NUMBER_THEM = "Number each item, and put them back in order. Or give each producer a queue, and read those in turn."


def suspects(traced: Sequence[Recording]) -> Iterator[Cause]:
    for site, (use, *_) in by_site(traced, CompletionOrderUsed).items():
        message = f"{use.api} hands over results in the order in which its workers finish"
        finding = RULE.finding(message, Fix(IN_ORDER[use.api]), use)
        yield replace(
            Cause.of(Source.COMPLETION_ORDER, site, finding, (TakeInOrder(site),) if site else ()), may_cost=True
        )


def recognise(divergence: Divergence, origin: Origin) -> Iterator[Cause]:
    called = origin.line.called
    if called and called.package in ("queue", "multiprocessing", "asyncio") and called.file.endswith(QUEUES):
        message = "this queue hands over other items in each run: they come in the order in which producers finish"
        finding = finding_at(RULE, divergence, origin, message, Fix(NUMBER_THEM))
        yield Cause(finding, survives_strict=divergence.is_strict)


RULE = Rule(
    Code.DATA_ORDER,
    "Data arrives in the order in which workers, threads or producers finish.",
    "`in_order=False`, `imap_unordered` and `as_completed` are tried in order. A queue is found as the first line "
    "whose value varies. Failing that, the batches of two runs are compared without regard to order.",
    "Take results in the order in which they were asked for: `in_order=True`, `imap` for `imap_unordered`, `map` "
    "for `as_completed`.",
    suspects=suspects,
    recognise=recognise,
)
