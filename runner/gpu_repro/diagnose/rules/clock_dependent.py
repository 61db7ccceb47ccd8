"""`clock-dependent`: the time, or how long something took, steers the run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.compare.line_values import find_origins
from gpu_repro.diagnose.experiments import first_divergence
from gpu_repro.diagnose.rule import Cause, Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.probe.protocol.events import ClockRead
from gpu_repro.probe.protocol.settings import Source
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.text import some


def suspects(traced: Sequence[Recording]) -> Iterator[Cause]:
    """All readings are one suspect: with only one of two controlled, the time between them means nothing."""
    reads = traced[0].events(ClockRead)
    if not reads:
        return
    paths = (origin.path for origin in find_origins(*traced))
    on_paths = ([read for line in path for read in reads if read.site and line.holds(read.site)] for path in paths)
    steering = next(filter(None, on_paths), [])
    read = (steering or [read for read in reads if not read.package] or reads)[-1]
    others = list(dict.fromkeys(str(one.site) for one in steering or reads if one.site != read.site))
    finding = RULE.finding(f"the result depends on the clock, which {read.package or 'this line'} reads", None, read)
    if others:
        also = "Its reading at {} has a part in it." if steering else "It may also be the reading at {}."
        finding = replace(finding, evidence=(also.format(some(others)),))
    if (first := first_divergence(*traced)) and (name := first.ignorable_as):
        finding = replace(finding, fix=Fix.ignore(f"If {name} is a timing and no result, add this to the spec:", name))
    yield Cause.of(Source.CLOCK, None, finding)


RULE = Rule(
    Code.CLOCK_DEPENDENT,
    "The clock steers the run: a learning rate, the end of training or an evaluation goes by elapsed time. The line "
    "reads it.",
    "Runs are repeated with a clock that moves on by a fixed time at each reading. The line is the last reading "
    "whose value we saw reach the model.",
    "Count steps instead of seconds, and give a fixed date where one is needed.",
    suspects=suspects,
    is_last_resort=True,
)
