"""Split the cases of a check into shards, for several machines. report/merge_shards.py joins their reports."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gpu_repro.errors import UserError
from gpu_repro.model.report import Shard
from gpu_repro.spec.load import Overrides
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git
from gpu_repro.util.text import plural

MAX_SHARDS = 256  # GitHub's limit on the jobs of a matrix
WHOLE = Shard(1, 1)


def parse_shard(text: str) -> Shard | None:
    """Parse `I/N`, as in 2/4. Returns None if the text is not a valid shard."""
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text.strip())
    if match is None:
        return None
    index, count = int(match[1]), int(match[2])
    return Shard(index, count) if 1 <= index <= count <= MAX_SHARDS else None


def job_matrix(specs: Sequence[Spec], most: int) -> dict[str, list[str]]:
    """Return a GitHub Actions matrix of at most `most` shards, none of which is empty."""
    count = min(most, max(len(specs), *(max(spec.groups) for spec in specs)), MAX_SHARDS)
    return {"shard": [f"{index}/{count}" for index in range(1, count + 1)]}


def shares(shard: Shard, sizes: Sequence[int]) -> list[Shard | None]:
    """Return a shard's share of each of several specs, which have so many groups of cases. None is no share.

    A spec with a case for every shard is split as it would be alone. The others are dealt out whole, as 1/1.
    """
    whole = [place for place, size in enumerate(sizes) if size < shard.count]
    ours = whole[shard.index - 1 :: shard.count]
    return [shard if place not in whole else WHOLE if place in ours else None for place in range(len(sizes))]


def planned(shard: Shard, spec: Spec, overrides: Overrides, against: str | None) -> Shard:
    """Add the number of cases to a shard, and a digest that shows whether two shards belong to one check.

    No path goes into the digest, as those differ between runners.
    """
    if shard.count > (size := max(spec.groups)):
        units = f"{plural(size, 'group')} of cases that must agree" if spec.must_agree else plural(size, "case")
        raise UserError(
            f"The spec has {units}, too few for {shard.count} shards.",
            f"`gpu-repro plan --shards {shard.count}` lists the shards to use.",
        )
    text = spec.path.read_bytes() if spec.path and spec.path.is_file() else None
    edits = git(spec.workdir, "diff-index", "--patch", "--full-index", "HEAD", "--")
    base = against
    if against:
        base = git(spec.workdir, "rev-parse", "--verify", f"{against}^{{commit}}") or against
    asked = ascii((text, [dict(values) for values in spec.cases], replace(overrides, data=()), edits, base))
    plan = hashlib.sha256(asked.encode()).hexdigest()[:16]
    return replace(shard, cases=len(spec.cases), plan=plan, groups=spec.groups if spec.must_agree else ())


def case_numbers(shard: Shard) -> Sequence[int]:
    """Return the numbers of a shard's cases.

    They are dealt round-robin, because neighbours in a matrix tend to take equally long. Cases that must agree
    stay together.
    """
    if shard.groups:
        return [number for number, group in enumerate(shard.groups, 1) if (group - shard.index) % shard.count == 0]
    return range(shard.index, shard.cases + 1, shard.count)


def without_option(words: Sequence[str], option: str) -> list[str]:
    """Remove an option and its value from a command line. What follows `--` is the user's command, and stays."""
    own = words[: words.index("--")] if "--" in words else words
    kept = []
    for previous, word in pairwise(["", *own]):
        is_option = word.partition("=")[0] == option
        if not is_option and previous != option:
            kept.append(word)
    return [*kept, *words[len(own) :]]
