"""Classify ops for the tracers: which may vary, which arguments they write, and which outputs count."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .. import torch_compat
from ..fingerprint.tensors import PLAIN_TYPES
from .wrapped_numbers import call_op

Handler = Callable[[Any, Any, Any], Any]  # runs an op: (op, args, kwargs) -> result

ALLOCATES = re.compile(r"aten::(new_)?empty(_like|_strided|_permuted)?$")
# These move values between ranks, or to and from the buffers for that.
COLLECTIVE = re.compile(r"(?!aten::).*(c10d|fsdp|symm_mem|all_?(reduce|gather|to_?all)|reduce_?scatter)")
# Running these twice would wait or log twice.
SIDE_EFFECTS = re.compile(r"(?!aten::).*(profiler|prims?::|inductor|streams)|aten::(record_stream|_print)")
RESHAPES = re.compile(
    r"aten::(_unsafe_view|set_|resize_|resize_as_|unsafe_split.*|is_.*|sym_.*|_pin_memory|_coalesced_)$"
)
OVERWRITES = re.compile(
    r"aten::(copy|fill|zero|normal|uniform|random|bernoulli|exponential|_foreach_zero|_foreach_copy)_$"
)
# Each output value has one writer and one fixed formula, so there is no order that could vary.
ORDERLESS = re.compile(
    r"aten::(_foreach_(?!norm).*|_fused_(adam|sgd|adagrad).*|_amp_.*|(new_)?(zeros|ones|full)(_like)?|arange|scalar_tensor"
    r"|_to_copy|clone|cat|stack|_local_scalar_dense|equal|rand(n|int)?(_like)?|normal|bernoulli|native_dropout.*|lift_fresh.*"
    r"|masked_fill_?|tri[lu]_?|constant_pad_nd|repeat|flip|roll|embedding|index|index_select|gather|(slice|select)_backward)$"
)
# Orderless themselves, but their backward passes are not.
LOOKUPS = re.compile(r"aten::(embedding|index\.Tensor|index_select|gather)$")
# Only ever called by other ops that may vary.
INNER = re.compile(r"aten::(_convolution|cudnn_convolution(_transpose)?|mkldnn_convolution)$")
# Later outputs of these are scratch space, of which a kernel writes only a part.
REAL_OUTPUTS = (
    (re.compile(r"attention.*backward|rnn(_layer)?$"), 3),
    (re.compile(r"backward"), None),
    (re.compile(r"attention|batch_norm|ctc_loss|embedding_bag|nll_loss|multilabel_margin|log_sigmoid"), 1),
)
UNDECLARED_WRITES = {"running_mean", "running_var", "reserve", "dropout_state", "workspace"}


def run_op(op: Any, args: Any, kwargs: Any) -> Any:
    return call_op(op, op, args, kwargs)


@dataclass(frozen=True)
class OpFacts:
    """What the tracers need to know about an op. `FACTS[op]` works it out once, from the op's schema."""

    name: str
    allocates: bool = False  # it returns uninitialised memory
    communicates: bool = False  # it moves values between ranks, perhaps after it has returned
    computes: bool = False  # it makes values, unlike a view or a collective
    may_vary: bool = False  # equal inputs might give different outputs
    overwrites: bool = False  # it does not read the arguments that it writes
    random: bool = False  # it may draw from an RNG
    writes: tuple[tuple[int, str], ...] = ()  # arguments, by position and name
    real_outputs: int | None = None  # how many outputs come before the scratch space; None for all

    def read(self, args: Any, kwargs: Any) -> list[torch.Tensor]:
        """Return the tensors among a call's arguments whose values the op reads."""
        if self.allocates or self.name.endswith("_like") or "::new_" in self.name:
            return []
        unread = set(map(id, self.written(args, kwargs))) if self.overwrites else ()
        return [tensor for tensor in flatten_tensors((*args, *kwargs.values())) if id(tensor) not in unread]

    def written(self, args: Any, kwargs: Any) -> list[torch.Tensor]:
        """Return the tensors among a call's arguments that the op writes to."""
        return flatten_tensors([args[at] if at < len(args) else kwargs.get(name) for at, name in self.writes])

    def outputs(self, result: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
        """Return the tensors that make up a call's result, without its scratch space."""
        if result is None:
            return self.written(args, kwargs)
        return flatten_tensors(result[: self.real_outputs] if isinstance(result, tuple) else [result])


class _FactsByOp(dict[Any, OpFacts]):
    """A cache of `OpFacts` that fills itself."""

    def __missing__(self, op: Any) -> OpFacts:
        facts = self[op] = _facts(op)
        return facts


FACTS = _FactsByOp()


def _facts(op: Any) -> OpFacts:
    """Classify an op by its name, tags and schema."""
    if not isinstance(op, torch_compat.OpOverload):  # flex_attention, cond: their insides are not ours to see
        return OpFacts(str(op))
    schema = torch_compat.schema_of(op)
    name = schema.name
    if ALLOCATES.match(name):
        return OpFacts(name, allocates=True)
    view = (op.is_view and name != "aten::lift_fresh") or torch.Tag.inplace_view in op.tags
    if COLLECTIVE.match(name):
        return OpFacts(name, communicates=True)
    if view or RESHAPES.match(name) or SIDE_EFFECTS.match(name):
        return OpFacts(name)
    arguments = schema.arguments
    overwrites = bool(OVERWRITES.match(name))
    return OpFacts(
        name,
        computes=True,
        may_vary=not (overwrites or torch.Tag.pointwise in op.tags or ORDERLESS.match(name)),
        overwrites=overwrites or any(argument.is_out for argument in arguments),
        random=torch.Tag.nondeterministic_seeded in op.tags or not name.startswith("aten::"),
        writes=tuple(
            (at, argument.name)
            for at, argument in enumerate(arguments)
            if (argument.alias_info and argument.alias_info.is_write) or argument.name in UNDECLARED_WRITES
        ),
        real_outputs=next((count for pattern, count in REAL_OUTPUTS if pattern.search(name)), None),
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is no more than a shape and strides over a storage."""
    return type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested


def storage_address(tensor: torch.Tensor) -> int:
    """Return a number that a tensor shares with its views."""
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize) if is_plain(tensor) else id(tensor)


def flatten_tensors(values: Any) -> list[torch.Tensor]:
    """Return the tensors among an op's arguments or results, which nest at most one list deep."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [item for item in value if isinstance(item, torch.Tensor)]
    return found
