"""Decide what `gpu-repro check` runs: which specs, and which shard of each."""

import argparse
import hashlib
import sys
from dataclasses import replace
from pathlib import Path

from gpu_repro.cli.arguments import overrides_in, spec_at, spec_in, spec_words, validate_spec_words
from gpu_repro.errors import UserError
from gpu_repro.model.report import Shard
from gpu_repro.pipeline.several_specs import Selected, Selection
from gpu_repro.plan import shards
from gpu_repro.plan.changed_paths import CannotTell, is_touched
from gpu_repro.plan.spec_files import are_several, check_name, spec_files
from gpu_repro.spec.load import find_spec, name_in
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git
from gpu_repro.util.text import one_line


def select(args: argparse.Namespace) -> Selection:
    """Load the specs. An invalid one raises a UserError if it is alone, and otherwise does not hold up the others."""
    validate_spec_words(args)
    words = spec_words(args)
    if are_several(words):
        name, specs = check_name(words), [_load(path, args) for path in spec_files(words)]
    else:
        spec = spec_in(args)
        if not _is_skipped(spec, args.changed_since):
            return Selection(spec.name, shard=_planned(args.shard, spec, args) if args.shard else None, only=spec)
        name, specs = spec.name, [Selected(find_spec(words[0] if words else None), spec.name, spec, skipped=True)]
    if not args.shard:
        return Selection(name, tuple(specs))
    shares = shards.shares(args.shard, [max(one.spec.groups) if isinstance(one.spec, Spec) else 1 for one in specs])
    dealt = tuple(_with_share(one, share, args) for one, share in zip(specs, shares, strict=True))
    return Selection(name, dealt, replace(args.shard, cases=len(specs), plan=_digest(specs, args)))


def _load(path: Path, args: argparse.Namespace) -> Selected:
    try:
        spec = spec_at(path, args)
    except UserError as error:
        return Selected(path, name_in(path), error)
    return Selected(path, spec.name, spec, _is_skipped(spec, args.changed_since))


def _is_skipped(spec: Spec, ref: str | None) -> bool:
    if not (ref and spec.paths):
        return False
    try:
        return not is_touched(spec, ref)
    except CannotTell as reason:
        print(one_line(f"warning: {spec.name} is checked whatever has changed, as {reason}."), file=sys.stderr)
        return False


def _planned(shard: Shard, spec: Spec, args: argparse.Namespace) -> Shard:
    return shards.planned(shard, spec, overrides_in(args), args.against)


def _with_share(one: Selected, share: Shard | None, args: argparse.Namespace) -> Selected:
    if share and share != shards.WHOLE and isinstance(one.spec, Spec):
        return replace(one, shard=_planned(share, one.spec, args))
    return replace(one, elsewhere=share is None)


def _digest(specs: list[Selected], args: argparse.Namespace) -> str:
    """Return what shows whether two shards belong to one check: it covers each spec, its options and its commit."""
    plans = [
        (_planned(shards.WHOLE, one.spec, args).plan, git(one.spec.workdir, "rev-parse", "HEAD"))
        for one in specs
        if isinstance(one.spec, Spec)
    ]
    return hashlib.sha256(ascii(([str(one.path) for one in specs], plans)).encode()).hexdigest()[:16]
