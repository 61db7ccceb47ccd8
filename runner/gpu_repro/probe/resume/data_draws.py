"""Record the random draws that a data set makes for each batch, in a loader's workers too.

If a resumed run gets other samples for the same indices, these show whether a generator is to blame.
"""

import time
import weakref
from typing import Any

from torch.utils.data import get_worker_info

from .. import torch_compat
from ..context import Context
from ..no_tracing import without_tracing
from ..patching import Function
from ..protocol.events import DataSetDrew
from .generators import checksum, generators_in, global_generators
from .values import Slot


def install(context: Context) -> None:
    known: weakref.WeakKeyDictionary[object, dict[str, Slot]] = weakref.WeakKeyDictionary()

    def read_states(fetcher: object, into: dict[str, int]) -> None:
        if fetcher not in known:
            on_gpu = get_worker_info() is None
            known[fetcher] = global_generators(on_gpu) | generators_in([("", fetcher)], on_gpu)
        into |= {name: checksum(slot.read()) for name, slot in known[fetcher].items()}

    def fetch(original: Function, fetcher: object, *args: Any, **kwargs: Any) -> Any:
        """Only the states afterwards are recorded, which agree where a data set seeds each sample."""
        before: dict[str, int] = {}
        after: dict[str, int] = {}
        context.record.safely(without_tracing)(read_states, fetcher, before)
        batch = original(fetcher, *args, **kwargs)
        context.record.safely(without_tracing)(read_states, fetcher, after)
        if changed := [state for name, state in after.items() if state != before.get(name)]:
            context.record.event(DataSetDrew(str(checksum(changed)), time.time()))
        return batch

    torch_compat.patch_fetch(fetch)
