"""`unseeded-rng`: an RNG whose state differs between runs. Each one that a run used becomes a suspect."""

from collections.abc import Iterator, Sequence

from gpu_repro.diagnose.ablation import Suspect, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.events import (
    OsEntropyRead,
    SeedCall,
    UnseededDraw,
    UnseededPrivateRng,
    UnseededTensorFlowDraw,
)
from gpu_repro.probe.protocol.settings import AFTER_FORK, FIXED_SEED, TENSORFLOW, Site, Source
from gpu_repro.recording.process_record import Process
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.util.text import some

FIRST_USE = "This is its first use. The draw that reaches the model may be a later one."
# For each global RNG: what we call it, and the lines that seed it.
GLOBAL_RNGS = {
    "random": ("Python's `random`", ("import random", f"random.seed({FIXED_SEED})")),
    "numpy": ("NumPy's global RNG", ("import numpy as np", f"np.random.seed({FIXED_SEED})")),
    "torch": ("torch's global RNG", ("import torch", f"torch.manual_seed({FIXED_SEED})")),
    AFTER_FORK: (
        "Python's `random`, which a forked process seeds afresh from the OS,",
        ("import os, random", f"os.register_at_fork(after_in_child=lambda: random.seed({FIXED_SEED}))"),
    ),
}
SEED_CALLS = {
    "random": "random.seed({})",
    "numpy": "np.random.seed({})",
    "torch": "torch.manual_seed({})",
    "cuda": "torch.cuda.manual_seed_all({})",
    "random.Random": "random.Random({})",
    "numpy.random": "np.random.default_rng({})",
    "numpy.random.default_rng": "np.random.default_rng({})",
    "numpy.random.RandomState": "np.random.RandomState({})",
    "torch.Generator": "torch.Generator().manual_seed({})",
}


def suspects(traced: Sequence[Recording]) -> list[Suspect]:
    """List the RNGs that two runs with `trace_rng` show, in the order in which to release them.

    Raw entropy comes before the seeds that it may have fed, so that the call which takes the seed is reported.
    """
    return [*_os_entropy(traced), *_unseeded_globals(traced), *_private_rngs(traced), *_varying_seeds(traced)]


def tensorflow_suspects(traced: Sequence[Recording]) -> list[Suspect]:
    draws = events_in(traced, UnseededTensorFlowDraw)
    if not draws:
        return []
    fix = Fix.python("Put this at the top of the script:", f"tf.random.set_seed({FIXED_SEED})")
    finding = _finding("TensorFlow's global RNG is used before it is seeded", fix, draws[0].site, (FIRST_USE,))
    return [Suspect.of(Source.GLOBAL_RNG, TENSORFLOW, finding)]


def _finding(message: str, fix: Fix, site: Site | None, evidence: tuple[str, ...] = ()) -> Finding:
    return Finding(Code.UNSEEDED_RNG, Severity.WARNING, message, evidence=evidence, fix=fix).at(site)


def _os_entropy(traced: Sequence[Recording]) -> Iterator[Suspect]:
    for site in by_site(traced, OsEntropyRead):
        fix = Fix(f"Take these values from one seeded RNG instead, such as `random.Random({FIXED_SEED})`.")
        message = "entropy from the OS reaches the model, and no seed can fix it"
        yield Suspect.of(Source.OS_ENTROPY, site, _finding(message, fix, site))


def _unseeded_globals(traced: Sequence[Recording]) -> Iterator[Suspect]:
    first_draws: dict[str, tuple[UnseededDraw, Process]] = {}
    for recording in traced:
        for process in (*recording.trainers, *recording.processes):  # a trainer's draw is the more telling
            for event in process.events:
                if isinstance(event, UnseededDraw):
                    first_draws.setdefault(event.rng, (event, process))
    for rng, (draw, process) in first_draws.items():
        name, lines = GLOBAL_RNGS[rng]
        where = _which_process(process)
        advice = "Put this at the top of the script, where every process runs it"
        if where or rng == AFTER_FORK:
            advice += " (add the rank or worker number if they should draw different numbers)"
        message = f"{name} is used{where} before it is seeded"
        yield Suspect.of(
            Source.GLOBAL_RNG, rng, _finding(message, Fix.python(f"{advice}:", *lines), draw.site, (FIRST_USE,))
        )


def _which_process(process: Process) -> str:
    if process.role.rank is not None:
        return f" on rank {process.role.rank}"
    return "" if process.unit else " in a helper process"


def _private_rngs(traced: Sequence[Recording]) -> Iterator[Suspect]:
    for site, made in by_site(traced, UnseededPrivateRng).items():
        message = f"a private RNG ({made[0].rng}) takes its seed from the OS, and global seeds do not reach it"
        advice = "Give it a seed where it is made. A library that makes one usually has a `seed` option:"
        finding = _finding(message, Fix.python(advice, *_seed_calls(made)), site, _called_from(made))
        yield Suspect.of(Source.PRIVATE_RNG, site, finding)


def _varying_seeds(traced: Sequence[Recording]) -> Iterator[Suspect]:
    for site, calls in by_site(traced, SeedCall).items():
        seeds = list(dict.fromkeys(call.seed for call in calls))
        each_run = {tuple(sorted(call.seed for call in run.events(SeedCall) if call.site == site)) for run in traced}
        from_the_os = repr(None) in seeds
        if from_the_os:
            message = f"{calls[0].rng} is seeded from the OS, because no seed is given"
        elif len(each_run) > 1:
            message = f"{calls[0].rng} is seeded with a value that changes between runs ({', '.join(seeds[:2])})"
        else:
            continue
        advice = "Use a fixed seed here (in a worker or a rank, add its number so that they differ):"
        finding = _finding(message, Fix.python(advice, *_seed_calls(calls)), site, _called_from(calls))
        yield Suspect.of(Source.SEED_CALL, site, finding, needs_pair=not from_the_os)


def _seed_calls(events: Sequence[SeedCall | UnseededPrivateRng]) -> list[str]:
    return list(dict.fromkeys(SEED_CALLS[event.rng].format(FIXED_SEED) for event in events))


def _called_from(events: Sequence[SeedCall | UnseededPrivateRng]) -> tuple[str, ...]:
    """Name the callers. A helper that seeds is often fine, and its caller is what passes no seed or a bad one."""
    callers = list(dict.fromkeys(str(event.caller) for event in events if event.caller))
    return (f"Reached from {some(callers)}.",) if callers else ()
