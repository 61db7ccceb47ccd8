"""How many ranks a command starts on this machine, going by its launcher's options."""

import re
from collections.abc import Mapping

from gpu_repro.spec.commands import Command
from gpu_repro.spec.placeholders import BUILT_IN

# A launcher, its options up to the script, and the option that gives the number of processes.
RANKS = re.compile(
    r"(?:\btorchrun|\btorch\.distributed\.(?:run|launch)|\baccelerate[ -]launch|\bdeepspeed)"
    r"(?: (?!\S*\.py )[^\s;&|]+)*?"
    r" --(?:nproc[-_]per[-_]node|num[-_]processes|num_gpus)[ =]['\"]?(\d{1,4})\b"
)


def ranks_in(command: Command, case: Mapping[str, str]) -> int:
    """Return the number of ranks, or 1 if the command does not spell it out."""
    line = " ".join(command.argv({**{name: name for name in BUILT_IN}, **case}))
    return max([1, *map(int, RANKS.findall(" ".join(line.split())))])
