"""`unseeded-rng`: an RNG whose state differs between runs. Each one that a run used becomes a suspect."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpu_repro.diagnose.rule import Cause, Changes, Rule, by_site
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Fix
from gpu_repro.patch.changes import AddSwitches, CallSeedMethod, Seed, SeedEarlier, SeedGlobals, SetArgument
from gpu_repro.probe.protocol.events import (
    ChildStarted,
    Event,
    OsEntropyRead,
    SeedCall,
    SeedOption,
    UnseededDraw,
    UnseededPrivateRng,
    UnseededTensorFlowDraw,
)
from gpu_repro.probe.protocol.settings import AFTER_FORK, TENSORFLOW, Site, Source
from gpu_repro.recording.process_record import Process
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.util.text import some

FIRST_USE = "This is its first use. The draw that reaches the model may be a later one."
NEVER_SEEDED = (
    "No call that seeds a global RNG ran at all. If the script has one, it was skipped: its seed option may be "
    "unset (pass `{seed}` to it), or `if seed:` may have skipped a seed of 0."
)
OWN_NUMBERS = "Where each worker, rank or sample should draw other numbers, add its number to the seed."
IN_EACH_TASK = "Seed it at the start of each process, or in a pool, of each task."
IN_ONE_PROCESS = "Do this work in one process, as with `n_jobs=1`, or seed it at the start of each task."
IN_A_HELPER = " in a helper process"
ENTROPY_CALLS = re.compile(r"random|secrets|uuid|token|choice|shuffle|sample", re.IGNORECASE)
GLOBAL_RNGS = {
    "random": "Python's `random`",
    "numpy": "NumPy's global RNG",
    "torch": "torch's global RNG",
    AFTER_FORK: "Python's `random`, which a forked process seeds afresh from the OS,",
}
# The functions that the user may have called, each with the name of its seed.
SEEDING_CALLS = {
    "random": (("seed", "a"),),
    "numpy": (("seed", "seed"),),
    "torch": (("manual_seed", "seed"),),
    "cuda": (("manual_seed_all", "seed"), ("manual_seed", "seed")),
    "random.Random": (("Random", ""), ("seed", "a")),
    "numpy.random": (("RandomState", "seed"), ("SeedSequence", "entropy"), ("PCG64", "seed")),
    "numpy.random.default_rng": (("default_rng", "seed"),),
    "numpy.random.RandomState": (("RandomState", "seed"),),
    "torch.Generator": (("manual_seed", ""),),
}
Seeding = SeedCall | UnseededPrivateRng


def suspects(traced: Sequence[Recording]) -> list[Cause]:
    """List the RNGs that the runs show, in the order in which to release them.

    If a seed is drawn from an unseeded RNG, controlling either is enough, and the one released last is reported. That
    is the unseeded RNG, as its fix leaves the script's seed option working, unless only the seeding call can be edited.
    """
    kinds = (_os_entropy, _varying_seeds, _tensorflow, _unseeded_globals, _private_rngs)
    return sorted((suspect for kind in kinds for suspect in kind(traced)), key=lambda suspect: any(suspect.fixes))


def _seed_of(traced: Sequence[Recording]) -> Seed:
    """Take the seed that the script gives its global RNGs in every run, or else the declared one."""
    each_run = [[call.seed for call in run.events(SeedCall) if call.rng in GLOBAL_RNGS and call.site] for run in traced]
    steady = (seed for seed in each_run[0] if seed.isdecimal() and all(seed in seeds for seeds in each_run))
    return Seed(int(next(steady, traced[0].run.seed)))


def _os_entropy(traced: Sequence[Recording]) -> Iterator[Cause]:
    for site, (read, *_) in by_site(traced, OsEntropyRead).items():
        message = "entropy from the OS reaches the model"
        fix = Fix("Take these values from one seeded RNG instead, such as `random.Random(seed)`.")
        if not any(line.site == site and ENTROPY_CALLS.search(line.text) for line in traced[0].source_lines):
            message = "compiled code that this line calls has an RNG of its own, and seeds it from the OS"
            fix = Fix("Seed it from within that code. For Numba, call `np.random.seed` inside a jitted function.")
        yield Cause.of(Source.OS_ENTROPY, site, RULE.finding(message, fix, read))


def _tensorflow(traced: Sequence[Recording]) -> Iterator[Cause]:
    for draw in events_in(traced, UnseededTensorFlowDraw)[:1]:
        fix = Fix("Call `tf.random.set_seed` at the top of the script.")
        finding = RULE.finding("TensorFlow's global RNG is used before it is seeded", fix, draw, FIRST_USE)
        lines = (f"tensorflow.random.set_seed({_seed_of(traced).value})",)
        yield Cause.of(Source.GLOBAL_RNG, TENSORFLOW, finding, (AddSwitches(traced[0].script, lines, (TENSORFLOW,)),))


def _unseeded_globals(traced: Sequence[Recording]) -> Iterator[Cause]:
    first_draws: dict[str, tuple[UnseededDraw, Process, Recording]] = {}
    for recording in traced:
        for process in (*recording.trainers, *recording.processes):  # a trainer's draw is the more telling
            for event in process.events:
                if isinstance(event, UnseededDraw):
                    first_draws.setdefault(event.rng, (event, process, recording))
    is_any_seeded = any(call.rng in GLOBAL_RNGS and call.site for call in events_in(traced, SeedCall))
    for rng, (draw, process, recording) in first_draws.items():
        where = _which_process(draw, process, traced[0])
        start = next((one for one in recording.events(ChildStarted) if one.site and one.pid == process.pid), None)
        advice = IN_EACH_TASK if rng == AFTER_FORK else "Seed it at the top of the script."
        evidence = [FIRST_USE] if is_any_seeded else [NEVER_SEEDED, FIRST_USE]
        fixes: list[Changes] = []
        if late := _seeded_after(draw, process):
            called = f", called from {late.caller}" if late.caller not in (None, late.site) else ""
            evidence.append(f"The script seeds it only later, at {late.site}{called}.")
            if late.site and _is_same_in_every_run(late, traced) and not _is_shared(late, traced[0]):
                advice = "Seed it before this line, with the seed that the later call uses."
                fixes.append((SeedEarlier(late.site, late.caller),))
        elif start and rng != AFTER_FORK and (in_parent := _seeded_by_parent(rng, start, traced)):
            evidence.append(f"The script seeds it at {in_parent.site}, which a new process does not inherit.")
            advice = IN_EACH_TASK if draw.site else IN_ONE_PROCESS
            where = where or (IN_A_HELPER if process.role.pooled else "")
        if start and draw.site is None:
            evidence.append("The process runs none of your lines before that. This is the line that starts it.")
            draw = replace(draw, site=start.site)
            where = where or IN_A_HELPER
        fix = Fix(f"{advice} {OWN_NUMBERS}" if where or rng == AFTER_FORK else advice)
        finding = RULE.finding(f"{GLOBAL_RNGS[rng]} is used{where} before it is seeded", fix, draw, *evidence)
        if draw.site and not where and rng != AFTER_FORK:  # or each worker or rank would draw the same numbers
            fixes.append((SeedGlobals(draw.site, rng, _seed_of(traced), traced[0].script),))
        yield Cause.of(Source.GLOBAL_RNG, rng, finding, *fixes)


def _seeded_after(draw: UnseededDraw, process: Process) -> SeedCall | None:
    """Find the call that seeds this RNG too late, which makes the script look seeded to its author."""
    later = process.events[process.events.index(draw) :]
    return next((call for call in later if isinstance(call, SeedCall) and call.rng == draw.rng and call.site), None)


def _seeded_by_parent(rng: str, start: ChildStarted, traced: Sequence[Recording]) -> SeedCall | None:
    """Find the call that seeds this RNG in the process that started the child."""
    parents = (one for run in traced for one in run.processes if start in one.events)
    calls = (call for parent in parents for call in parent.events if isinstance(call, SeedCall))
    return next((call for call in calls if call.rng == rng and call.site), None)


def _is_same_in_every_run(call: SeedCall, traced: Sequence[Recording]) -> bool:
    seeds = ({other.seed for other in run.events(SeedCall) if other.site == call.site} for run in traced)
    return call.seed != repr(None) and all(call.seed in of_run for of_run in seeds)


def _is_shared(call: SeedCall, recording: Recording) -> bool:
    """Whether several ranks or workers get this seed. Set earlier, it would give them all the same draws."""
    return _in_several_processes(
        recording, lambda one: isinstance(one, SeedCall) and (one.site, one.seed) == (call.site, call.seed)
    )


def _in_several_processes(recording: Recording, matches: Callable[[Event], bool]) -> bool:
    return sum(any(map(matches, process.events)) for process in recording.processes) > 1


def _which_process(draw: UnseededDraw, process: Process, recording: Recording) -> str:
    """Without steps to show which process trains, it is a helper if others make the same draw."""
    if process.role.rank is not None:
        return f" on rank {process.role.rank}"
    if recording.has_steps:
        return "" if process.unit else IN_A_HELPER
    is_helper = _in_several_processes(
        recording, lambda one: isinstance(one, UnseededDraw) and (one.site, one.rng) == (draw.site, draw.rng)
    )
    return IN_A_HELPER if is_helper else ""


def _private_rngs(traced: Sequence[Recording]) -> Iterator[Cause]:
    for made in by_site(traced, UnseededPrivateRng).values():
        event = next((one for one in made if one.options), made[0])
        owner = (
            f"{event.frame.package} makes an RNG of its own, which" if event.frame else f"a private RNG ({event.rng})"
        )
        message = f"{owner} takes its seed from the OS, and global seeds do not reach it"
        advice = "Give it a seed where it is made."
        if event.frame and not event.options:
            advice = f"Look for a `seed` option on the {event.frame.package} object that this line makes or uses."
        yield _seeding_suspect(Source.PRIVATE_RNG, traced, made, message, advice)


def _varying_seeds(traced: Sequence[Recording]) -> Iterator[Cause]:
    for site, calls in by_site(traced, SeedCall).items():
        seeds = list(dict.fromkeys(call.seed for call in calls))
        each_run = {tuple(sorted(call.seed for call in run.events(SeedCall) if call.site == site)) for run in traced}
        if repr(None) in seeds:
            message = f"{calls[0].rng} is seeded from the OS, because no seed is given"
        elif len(each_run) > 1:
            message = f"{calls[0].rng} is seeded with a value that changes between runs ({', '.join(seeds[:2])})"
        else:
            continue
        yield _seeding_suspect(Source.SEED_CALL, traced, calls, message, "Use a fixed seed here.")


def _seeding_suspect(
    source: Source, traced: Sequence[Recording], events: Sequence[Seeding], message: str, advice: str
) -> Cause:
    """Describe the seeding calls of one line. If a library makes them for an object, name the line that made that."""
    seed, event = _seed_of(traced), next((one for one in events if one.options), events[0])
    options = list(dict.fromkeys(one for call in events for one in call.options))
    options.sort(key=lambda one: (not one.parameter, not one.receiver))
    is_repeated = _is_repeated(traced[0], event.site)
    # A call that is repeated would draw the same numbers each time. A method is called once, outside any loop.
    usable = [one for one in options if one.method or one.site != event.site or not is_repeated]
    fixes = [_change_for(option, seed) for option in usable]
    if event.site and not event.frame and not is_repeated:
        fixes += [(SetArgument(event.site, callee, name, seed, 0),) for callee, name in SEEDING_CALLS[event.rng]]
    if options:
        advice = _advice_for(options[0])
    # A helper that seeds is often fine, and its caller is what passes no seed or a bad one.
    callers = list(dict.fromkeys(str(call.caller) for call in events if call.caller not in (None, event.site)))
    fix = Fix(f"{advice} {OWN_NUMBERS}" if is_repeated and not usable else advice)
    finding = RULE.finding(message, fix, event, *([f"Reached from {some(callers)}."] if callers else []))
    if options and options[0].site != event.site:
        finding = replace(
            finding.at(options[0].site), evidence=(f"The RNG is made when {event.site} uses this object.",)
        )
    return Cause.of(source, event.site, finding, *fixes)


def _advice_for(option: SeedOption) -> str:
    if option.parameter:
        return f"Pass `{option.parameter}` to `{option.callee}`."
    method = f"`{option.receiver}.{option.method}`" if option.receiver else f"its `{option.method}` method"
    return f"Call {method} once, before its first use."


def _change_for(option: SeedOption, seed: Seed) -> Changes:
    if option.parameter:
        return (SetArgument(option.site, option.callee, option.parameter, seed),)
    return (CallSeedMethod(option.site, option.callee, option.method, seed, option.receiver),)


def _is_repeated(recording: Recording, site: Site | None) -> bool:
    """Whether the line runs more than once: in a loop, for each sample, or in several processes."""
    lines = (line for process in recording.processes for line in process.line_values())
    return site is not None and sum(line.holds(site) for line in lines) > 1


RULE = Rule(
    Code.UNSEEDED_RNG,
    "An RNG whose state differs between runs affects the model. The line is the first use of a global RNG, the "
    "creation of a private one or of the object that owns it, or the call that seeds it with a varying value.",
    "By ablation: all suspected RNGs are seeded from outside, so that the runs agree, and then released one at a "
    "time. An RNG that changes nothing, such as one that names the run, is not reported.",
    "Seed it before its first use. Global seeds do not reach an RNG made by `default_rng()` or `Random()`, and a "
    "spawned process or another rank does not inherit them.",
    suspects=suspects,
)
