"""Split the cases of a check over several machines, and put their reports together again."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.model.report import Shard
from gpu_repro.spec.load import Overrides
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git
from gpu_repro.util.text import plural

MAX_SHARDS = 256  # GitHub's limit on the jobs of a matrix


def parse_shard(text: str) -> Shard | None:
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text.strip())
    return Shard(int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS else None


def job_matrix(spec: Spec, most: int) -> dict[str, list[str]]:
    count = min(most, len(spec.cases), MAX_SHARDS)
    return {"shard": [f"{index}/{count}" for index in range(1, count + 1)]}


def planned(shard: Shard, spec: Spec, overrides: Overrides, against: str | None) -> Shard:
    """Adds what shows that two shards belong to one check. No path goes into it: those differ between runners."""
    if shard.count > len(spec.cases):
        raise UserError(
            f"The spec has {plural(len(spec.cases), 'case')}, too few for {shard.count} shards.",
            f"`gpu-repro plan --shards {shard.count}` lists the shards to use.",
        )
    text = spec.path.read_bytes() if spec.path and spec.path.is_file() else None
    edits = git(spec.workdir, "diff-index", "--patch", "--full-index", "HEAD", "--")
    base = against and (git(spec.workdir, "rev-parse", "--verify", f"{against}^{{commit}}") or against)
    asked = ascii((text, [dict(values) for values in spec.cases], replace(overrides, data=()), edits, base))
    return replace(shard, cases=len(spec.cases), plan=hashlib.sha256(asked.encode()).hexdigest()[:16])


def case_numbers(shard: Shard) -> range:
    """Dealt out in turn, because neighbours in a matrix tend to take equally long."""
    return range(shard.index, shard.cases + 1, shard.count)


def without_option(words: Sequence[str], option: str) -> list[str]:
    """What follows `--` is the user's command, and stays."""
    own = words[: words.index("--")] if "--" in words else words
    kept = [w for before, w in zip(["", *own], own, strict=False) if option not in (before, w.partition("=")[0])]
    return [*kept, *words[len(own) :]]
