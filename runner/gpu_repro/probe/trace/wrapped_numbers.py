"""Call an op with the arguments that the dispatcher handed to Python.

In `tensor // 4` the op gets the 4 as a *wrapped number*: a tensor with a flag that lowers its rank in type promotion.
On the way to Python it becomes a number again, which most ways of calling the op then reject. An ordinary tensor would
not do in its place, because it can change the result's dtype.
"""

from typing import Any

import torch

from .. import torch_compat
from ..no_tracing import without_tracing
from ..patching import Function

NUMBERS = (int, float, complex)


def call_op(op: Any, function: Function, args: Any, kwargs: Any) -> Any:
    """Call `function`, which takes the arguments of `op`. If it rejects numbers that stand for tensors, wrap them."""
    try:
        return function(*args, **kwargs)
    except RuntimeError:
        arguments = torch_compat.schema_of(op).arguments if isinstance(op, torch_compat.OpOverload) else ()
        given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
        unwrapped = [one.name for one in arguments if "Tensor" in str(one.type) and _has_number(given.get(one.name))]
        if not unwrapped:
            raise
    given |= {name: without_tracing(_wrap, given[name]) for name in unwrapped}
    return function(*list(given.values())[: len(args)], **{name: given[name] for name in kwargs})


def _has_number(value: object) -> bool:
    return any(map(_has_number, value)) if isinstance(value, list | tuple) else isinstance(value, NUMBERS)


def _wrap(value: object) -> object:
    """Turn the numbers in an argument into wrapped numbers. Python can get one only from an autograd node."""
    if isinstance(value, list | tuple):
        return list(map(_wrap, value))
    if not isinstance(value, NUMBERS):
        return value
    with torch.inference_mode(False):  # this turns autograd on, even in a kernel below it
        product = torch.ones((), dtype=torch.float64, device="cpu", requires_grad=True) * value
        return torch_compat.saved_factor(product.grad_fn)
