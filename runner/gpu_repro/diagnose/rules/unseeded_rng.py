"""Sources of variation that runs have noted, each with the way to hold it still and its finding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu_repro.diagnose.rules.overridden_switch import at
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.probe.protocol.settings import AFTER_FORK, FIXED_SEED, Changes, Site, pin_name
from gpu_repro.recording.process_record import Note
from gpu_repro.recording.run_folder import Recording

RNG = Code.UNSEEDED_RNG

FIRST_USE = "This is its first use. The draw that reaches the model may be a later one."

GLOBALS = {
    "random": ("Python's `random`", ("import random", f"random.seed({FIXED_SEED})")),
    "numpy": ("NumPy's global generator", ("import numpy as np", f"np.random.seed({FIXED_SEED})")),
    "torch": ("torch's global generator", ("import torch", f"torch.manual_seed({FIXED_SEED})")),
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
SORTING = {
    "walk": Fix("Sort both lists in place, first thing in the loop:", ("dirs.sort()", "files.sort()")),
    "scandir": Fix("Sort the entries:", ("sorted(os.scandir(...), key=lambda entry: entry.name)",)),
}
IN_ORDER = {
    "DataLoader": Fix("Keep the loader's order:", ("in_order=True",)),
    "imap_unordered": Fix("Take the results in order:", ("pool.imap(...)",)),
    "as_completed": Fix("Take the futures in the order in which they were made:", ("for future in futures: ...",)),
}


@dataclass(frozen=True)
class Suspect:
    finding: Finding
    held: Changes
    released: Changes = field(default_factory=Changes)
    # Let go, it may take a steady value that is not ours, so only two runs can show that it varies.
    needs_pair: bool = False

    @property
    def label(self) -> str:
        return f"{self.finding.file}:{self.finding.line}" if self.finding.file else self.finding.code


def _pinned(kind: str, what: Site | str | None, finding: Finding, needs_pair: bool = False) -> Suspect:
    return Suspect(finding, Changes(pins=(pin_name(kind, what),)), needs_pair=needs_pair)


def _by(key: Callable[[Note], Any], results: Sequence[Recording], kind: str) -> dict[Any, list[Note]]:
    groups = defaultdict(list)
    for result in results:
        for note in result.notes(kind):
            groups[key(note)].append(note)
    return groups


def _by_site(results: Sequence[Recording], kind: str) -> dict[Site | None, list[Note]]:
    return _by(lambda note: note.site, results, kind)


def _varies(results: Sequence[Recording], kind: str, site: Site | None) -> bool:
    return len({tuple(sorted(n.value for n in result.notes(kind) if n.site == site)) for result in results}) > 1


def _calls(notes: Sequence[Note]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(SEED_CALLS[note.what].format(FIXED_SEED) for note in notes))


def _called_from(notes: Sequence[Note]) -> tuple[str, ...]:
    """A helper that seeds is often innocent, and its caller is what passes no seed or a bad one."""
    callers = dict.fromkeys(Site(*note.detail["caller"]) for note in notes if note.detail["caller"])
    return (f"Reached from {', '.join(f'{c.file}:{c.line}' for c in list(callers)[:3])}.",) if callers else ()


def generators_and_order(scouts: Sequence[Recording]) -> list[Suspect]:
    """In the order in which to let them go. Raw entropy comes before the seeds that it may have fed,
    so that the call that takes the seed gets the blame."""
    searches = (_os_entropy, _unseeded_globals, _private, _varying_seeds, _autotuned, _unordered)
    return [suspect for search in searches for suspect in search(scouts)]


def _os_entropy(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    for site in _by_site(scouts, "os-entropy"):
        fix = Fix(f"Take these values from one seeded generator instead, such as `random.Random({FIXED_SEED})`.")
        message = "entropy from the OS reaches the model, and no seed can fix it"
        yield _pinned("os-entropy", site, Finding(RNG, Severity.WARNING, message, fix=fix, **at(site)))


def _unseeded_globals(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    first: dict[str, tuple[Note, str]] = {}
    for scout in scouts:
        for process in (*scout.trainers, *scout.processes):
            rank = process.role.get("rank")
            where = f" on rank {rank}" if rank is not None else "" if process.unit else " in a helper process"
            for note in process.notes:
                if note.kind == "unseeded":
                    first.setdefault(note.what, (note, where))
    for generator, (note, where) in first.items():
        name, lines = GLOBALS[generator]
        advice = "Put this at the top of the script, where every process runs it"
        if where or generator == AFTER_FORK:
            advice += " (add the rank or worker number if they should draw different numbers)"
        message = f"{name} is used{where} before it is seeded"
        yield _pinned(
            "global",
            generator,
            Finding(
                RNG, Severity.WARNING, message, evidence=(FIRST_USE,), fix=Fix(f"{advice}:", lines), **at(note.site)
            ),
        )


def _private(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    for site, notes in _by_site(scouts, "private").items():
        message = f"a private generator ({notes[0].what}) takes its seed from the OS, and global seeds do not reach it"
        fix = Fix(
            "Give it a seed where it is made. A library that makes one usually has a `seed` option:", _calls(notes)
        )
        yield _pinned(
            "private", site, Finding(RNG, Severity.WARNING, message, evidence=_called_from(notes), fix=fix, **at(site))
        )


def _varying_seeds(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    for site, notes in _by_site(scouts, "seed").items():
        values = list(dict.fromkeys(note.value for note in notes))
        if "None" in values:
            message = f"{notes[0].what} is seeded from the OS, because no seed is given"
        elif _varies(scouts, "seed", site):
            message = f"{notes[0].what} is seeded with a value that changes between runs ({', '.join(values[:2])})"
        else:
            continue
        fix = Fix("Use a fixed seed here (in a worker or a rank, add its number so that they differ):", _calls(notes))
        finding = Finding(RNG, Severity.WARNING, message, evidence=_called_from(notes), fix=fix, **at(site))
        yield _pinned("seed", site, finding, needs_pair="None" not in values)


def _autotuned(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    for kernel, notes in _by(lambda note: note.what, scouts, "autotune").items():
        if _varies(scouts, "autotune", notes[0].site):
            choices = " / ".join(dict.fromkeys(note.value for note in notes))
            finding = Finding(
                Code.AUTOTUNING,
                Severity.WARNING,
                f"Triton's autotuner chose differently for {kernel} between runs",
                op=kernel,
                evidence=(f"It chose: {choices}.",),
                fix=Fix("Keep only the first of the kernel's `configs`."),
                **at(notes[0].site),
            )
            yield _pinned("autotune", kernel, finding)


def _unordered(scouts: Sequence[Recording]) -> Iterator[Suspect]:
    for site, (note, *_) in _by_site(scouts, "unordered").items():
        message = f"{note.what} hands over results in the order in which its workers finish"
        yield _pinned(
            "unordered", site, Finding(Code.DATA_ORDER, Severity.WARNING, message, fix=IN_ORDER[note.what], **at(site))
        )


def listings(results: Sequence[Recording]) -> Iterator[Suspect]:
    for site, notes in _by_site(results, "listing").items():
        finding = Finding(
            Code.LISTING_ORDER,
            Severity.WARNING,
            "the result depends on the order of a directory listing, which differs from disk to disk",
            fix=SORTING.get(notes[0].what, Fix("Put `sorted()` around the listing.")),
            **at(site),
        )
        yield _pinned("listing", site, finding, needs_pair=True)


def allocations(zeroed: Recording) -> Iterator[Suspect]:
    for site, notes in _by_site([zeroed], "allocation").items():
        zeros = "np.zeros" if notes[0].what == "numpy" else "torch.zeros"
        finding = Finding(
            Code.UNINITIALIZED_MEMORY,
            Severity.WARNING,
            "memory from this line is read, or kept as the model's state, before it is written",
            fix=Fix(f"Initialise it, or create it with `{zeros}`."),
            **at(site),
        )
        name = pin_name("memory", site)
        yield Suspect(finding, Changes(memory={name: 0}), Changes(memory={name: 1}))
