"""`stream-race`: CUDA streams use a tensor without waiting for each other."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.diagnose.ablation import ablate
from gpu_repro.diagnose.experiments import Experiment
from gpu_repro.diagnose.rule import Area, Cause, Divergence, Rule
from gpu_repro.model.codes import Code
from gpu_repro.probe.protocol.events import StreamCreated, StreamRace
from gpu_repro.probe.protocol.settings import Instruments, Intervention
from gpu_repro.util.text import some

ONE_AT_A_TIME = Intervention(waits_for_gpu=True)


def likely_experiments(divergence: Divergence) -> Iterator[Experiment]:
    if divergence.is_strictest and divergence.sample.events(StreamCreated):
        yield divergence.experiment(divergence.tracing(Instruments(check_streams=True)), "check the CUDA streams")
        yield Experiment(divergence.setup.plus(ONE_AT_A_TIME), "wait for the GPU at each op", runs=3)
        yield Experiment(divergence.as_written.plus(ONE_AT_A_TIME), "wait for the GPU at each op", runs=2)


def investigate(divergence: Divergence) -> list[Cause]:
    """A missing wait may do no harm, so it counts only if runs agree when every op waits for the GPU."""
    experiment = next(likely_experiments(divergence), None)
    races = divergence.experiments.attempt(experiment)[0].events(StreamRace) if experiment else []
    if not races:
        return []
    # A read against a write is the likeliest harm, and one line twice says least.
    race = min(races, key=lambda race: (race.site == race.earlier_site, race.writes and race.earlier_writes))
    ours, theirs = ("writes" if writes else "reads" for writes in (race.writes, race.earlier_writes))
    message = f"{race.op} {ours} a tensor while {race.earlier_op} still {theirs} it on another CUDA stream"
    lines = {race.site, race.earlier_site}
    others = sorted({str(site) for other in races for site in (other.site, other.earlier_site) if site not in lines})
    evidence = [f"The other stream's op is at {race.earlier_site or 'a line of a library'}."]
    evidence += [f"A wait is also missing at {some(others)}."] if others else []
    suspect = Cause(RULE.finding(message, None, race, *evidence), ONE_AT_A_TIME)
    return ablate(divergence, [replace(suspect, survives_strict=True)])


RULE = Rule(
    Code.STREAM_RACE,
    "Two CUDA streams use one tensor, at least one of them writes to it, and neither waits for the other. Both "
    "lines are given.",
    "One run records which stream each op runs on, and each wait. The race counts if runs agree when each op waits "
    "for the GPU.",
    "Make each stream wait for the other before it uses the tensor: `side.wait_stream(torch.cuda.current_stream())` "
    "before the side stream's work, and `torch.cuda.current_stream().wait_stream(side)` after it.",
    investigate=investigate,
    area=Area.OPS,
    likely_experiments=likely_experiments,
)
