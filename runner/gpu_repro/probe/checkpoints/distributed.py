"""Find the values of a checkpoint from `torch.distributed.checkpoint`.

Each .distcp file is a row of small `torch.save` archives. The .metadata file beside it has their names and offsets.
"""

import os
from typing import Any, NamedTuple

from . import unpickle
from .arrays import checked_sizes
from .errors import CannotSplit
from .streams import open_binary
from .unpickle import Node

SUFFIX = ".distcp"
MAX_SHARDS = 50_000


class Shard(NamedTuple):
    """A value, or one rank's piece of a tensor."""

    name: str
    file: str
    start: int
    size: int


def shards_in(folder: str, rank: str) -> list[Shard]:
    """Return the shards that a folder's metadata lists. Ranks that save without a coordinator each write their own."""
    paths = [os.path.join(folder, name) for name in (".metadata", f"__{rank}.metadata")]
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        return []
    with open_binary(path) as file:
        index = _attribute(unpickle.load(file).value, "storage_data")
    if len(index.entries or ()) > 2 * MAX_SHARDS:
        raise CannotSplit
    return [_shard(key, stored) for key, stored in index.pairs()]


def _attribute(node: Node, name: str) -> Any:
    return next((value for key, value in node.state.pairs() if key == name), None)


def _shard(index: Node, stored: Node) -> Shard:
    name, offsets = _attribute(index, "fqn"), _attribute(index, "offset")
    corner = list(checked_sizes(offsets.args[0])) if offsets else []
    file, start, size = (_attribute(stored, key) for key in ("relative_path", "offset", "length"))
    start, size = checked_sizes((start, size))
    if not isinstance(name, str):
        raise CannotSplit
    return Shard(f"{name}{corner}" if any(corner) else name, os.path.basename(file), start, size)
