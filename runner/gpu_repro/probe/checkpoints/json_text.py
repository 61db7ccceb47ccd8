"""Parse JSON in bounded memory."""

import json
from typing import Any

from .errors import CannotSplit
from .unpickle import MAX_MEMORY, Node

VALUE_COST = 100  # bytes, for each comma, colon and bracket


def check_json_size(text: str) -> None:
    """Raise CannotSplit if parsing a JSON text would take too much memory."""
    if sum(map(text.count, ",:[{")) * VALUE_COST + 4 * len(text) > MAX_MEMORY:
        raise CannotSplit


def _as_node(pairs: list[tuple[str, Any]]) -> Node:
    """Make a JSON object into what `Leaves` walks through. Unlike a dict, that keeps a key that occurs twice."""
    return Node("dict", entries=[item for pair in pairs for item in pair])


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_as_node)
