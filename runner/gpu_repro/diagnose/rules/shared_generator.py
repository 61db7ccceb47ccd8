"""`shared-generator`: several threads draw from one RNG, so their timing decides which gets which number."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.rule import Cause, Rule, by_site
from gpu_repro.model.codes import Code
from gpu_repro.probe.protocol.events import SharedRngUsed
from gpu_repro.probe.protocol.settings import Source
from gpu_repro.recording.run_folder import Recording


def suspects(traced: Sequence[Recording]) -> Iterator[Cause]:
    for site, (draw, *_) in by_site(traced, SharedRngUsed).items():
        message = f"threads share an RNG ({draw.rng}), and their timing decides which of them gets which number"
        yield Cause.of(Source.SHARED_RNG, site, RULE.finding(message, None, draw))


RULE = Rule(
    Code.SHARED_GENERATOR,
    "Several threads draw from one RNG. A seed fixes its numbers, and not the order in which the threads take them.",
    "Draws outside the main thread are recorded. In an experiment, each call of your function gets RNGs of its own.",
    "Give each piece of work its own RNG, seeded by its index: `np.random.default_rng([seed, index])`. Or draw the "
    "numbers in the main thread, and pass them in.",
    suspects=suspects,
)
