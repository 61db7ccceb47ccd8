"""Read the values that make up training state, compare them with kept ones, and write those back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..fingerprint.tensors import dense_pieces

ROUNDINGS = 8  # of a tensor's largest value


class Slot(NamedTuple):
    """One value that can be read as a copy, and written."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def are_equal(one: Any, other: Any) -> bool:
    """Compare two copies bit by bit. A single number is the same in any type, as a step counter may change its own."""
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        if one.numel() == 1 == other.numel():
            return repr(float(one)) == repr(float(other))
        same_kind = (one.dtype, one.shape) == (other.dtype, other.shape)
        return same_kind and torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (one, other)))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one, other))
    return bool(
        one.tobytes() == other.tobytes() if hasattr(one, "tobytes") and type(one) is type(other) else one == other
    )


def differ_by_rounding(one: list[torch.Tensor], other: list[torch.Tensor]) -> bool:
    """Whether the copies of two tensors are as close as the same sums in another order."""
    pairs = list(zip(one, other, strict=False))
    return [a.shape for a in one] == [b.shape for b in other] and all(
        (a - b).abs().max() <= ROUNDINGS * torch.finfo(a.dtype).eps * a.abs().max() for a, b in pairs if a.numel()
    )


def _copies(tensor: torch.Tensor) -> list[torch.Tensor]:
    return [piece.detach().to("cpu", copy=True) for piece in dense_pieces(tensor)]


def of_tensor(tensor: torch.Tensor) -> Slot:
    """Of a sharded tensor, the part that this rank holds."""

    def write(kept: list[torch.Tensor]) -> None:
        for piece, value in zip(dense_pieces(tensor), kept, strict=False):
            if piece.shape == value.shape:
                piece.data.copy_(value)

    return Slot(lambda: _copies(tensor), write)


def of_optimizer_state(optimizer: Any, parameter: torch.Tensor) -> Slot:
    """What an optimizer remembers about one parameter, such as its moments. A lost entry is made anew."""

    def read() -> dict[str, Any]:
        state = optimizer.state.get(parameter, {})
        plain = {key: value for key, value in state.items() if isinstance(value, int | float)}
        return plain | {key: _copies(value) for key, value in state.items() if isinstance(value, torch.Tensor)}

    def write(kept: dict[str, Any]) -> None:
        state, own_shapes = optimizer.state[parameter], [piece.shape for piece in dense_pieces(parameter)]
        group = next(group for group in optimizer.param_groups if any(one is parameter for one in group["params"]))
        for key, value in kept.items():
            if not isinstance(value, list) or not value:
                state[key] = value
            elif key != "step" and [piece.shape for piece in value] == own_shapes:
                state[key] = torch.zeros_like(parameter.detach(), dtype=value[0].dtype)
                of_tensor(state[key]).write(value)
            else:
                stays_on_cpu = key == "step" and not (group.get("fused") or group.get("capturable"))
                state[key] = value[0].to("cpu" if stays_on_cpu else parameter.device, copy=True)

    return Slot(read, write)


def of_setting(group: dict[str, Any], key: str) -> Slot:
    """A number in a parameter group, such as its rate."""

    def read() -> Any:
        return group[key].item() if isinstance(group[key], torch.Tensor) else group[key]

    def write(kept: Any) -> None:
        group[key] = group[key].fill_(kept) if isinstance(group[key], torch.Tensor) else kept

    return Slot(read, write)


def of_constant(value: object) -> Slot:
    """A value that is only compared."""
    return Slot(lambda: value, lambda _: None)
