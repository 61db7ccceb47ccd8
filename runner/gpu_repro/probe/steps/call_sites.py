"""Tell from a caller's bytecode what becomes of a model's output.

A call that only counts FLOPs, warms kernels up or learns a shape is often given `torch.empty` or unseeded noise. Its
output is no result, and the sign of that is that the caller drops it.
"""

import dis
import enum
import functools
import itertools
from types import CodeType, FrameType
from typing import NamedTuple

from ..user_code import OUR_CODE

SHAPE_ATTRIBUTES = ("shape", "size", "numel", "ndim", "dim", "dtype")
# What a `return` inside a `with` or `try` block runs before it returns, on Python 3.10 and later.
LEAVE_BLOCK = ("POP_BLOCK", "SWAP", "ROT_TWO", "ROT_THREE")
CALL_EXIT = (*LEAVE_BLOCK, "LOAD_CONST", "DUP_TOP", "PRECALL", "CALL", "CALL_FUNCTION", "POP_TOP", "NOP")


class Fate(enum.Enum):
    """What a function does with the value of one of its calls."""

    KEPT = enum.auto()
    DISCARDED = enum.auto()
    RETURNED = enum.auto()


class CallSite(NamedTuple):
    """The place where a call's value ends up."""

    code: int  # the id of its code object
    offset: int
    discards: bool


# By the code's id, since hashing a code object is slow. Holding the object keeps the id from being reused.
_known: dict[tuple[int, int], tuple[CodeType, CallSite | None]] = {}


def call_site(frame: FrameType | None) -> CallSite:
    """Follow the value of the call that `frame` is making outwards, to the first function that does not return it."""
    while frame is not None:
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in _known:
            fate = _fate(code, frame.f_lasti)
            _known[key] = code, None if fate is Fate.RETURNED else CallSite(*key, fate is Fate.DISCARDED)
        if site := _known[key][1]:
            return site
        frame = frame.f_back
    return CallSite(0, 0, False)


@functools.lru_cache(64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]


def _fate(code: CodeType, offset: int) -> Fate:
    """Decide what happens to the value of the call at this offset."""
    # When a script calls `forward` itself, each layer's call is an outermost one, and leads to what `forward` returns.
    if code.co_name == "forward" or code.co_filename.startswith(OUR_CODE):
        return Fate.RETURNED
    instructions = _instructions(code)
    after = [one for one in instructions if one.offset > offset]
    if not after:
        return Fate.KEPT
    following = after[0]
    if following.opname in LEAVE_BLOCK:
        following = next((one for one in after if one.opname not in CALL_EXIT), following)
        return Fate.RETURNED if following.opname == "RETURN_VALUE" else Fate.KEPT
    if following.opname == "RETURN_VALUE":
        return Fate.RETURNED
    if following.opname == "POP_TOP":
        # In `outputs.extend(map(model, batches))`, what is dropped is not the model's value.
        before = reversed(instructions[: -len(after)])
        statement = itertools.takewhile(lambda one: not one.opname.startswith(("POP_", "STORE_")), before)
        return Fate.KEPT if any(one.argval in ("map", "starmap") for one in statement) else Fate.DISCARDED
    if following.opname in ("STORE_FAST", "STORE_NAME"):
        is_unread = following.argval == "_" or _only_shape_is_read(code, following.argval)
        return Fate.DISCARDED if is_unread else Fate.KEPT
    return Fate.DISCARDED if _reads_shape(following) else Fate.KEPT


def _reads_shape(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval in SHAPE_ATTRIBUTES


def _only_shape_is_read(code: CodeType, variable: str) -> bool:
    """Whether the code reads this variable, and never more of it than its shape."""
    if any(_mentions(inner, variable) for inner in code.co_consts):
        return False
    reads = [
        _reads_shape(following) and _variables(one)[-1] == variable
        for one, following in itertools.pairwise(_instructions(code))
        if ("LOAD_FAST" in one.opname or one.opname == "LOAD_NAME") and variable in _variables(one)
    ]
    return bool(reads) and all(reads)


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """The variables that an instruction loads. From Python 3.13 on, it can have two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _mentions(constant: object, name: str) -> bool:
    """Whether a constant is a nested function that may read this global."""
    if not isinstance(constant, CodeType):
        return False
    return name in constant.co_names or any(_mentions(inner, name) for inner in constant.co_consts)
