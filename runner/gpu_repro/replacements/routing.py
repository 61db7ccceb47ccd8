"""Put the replacements into PyTorch's dispatcher, and decide for each call whether to use one.

They are registered on BackendSelect, the last key before the device's kernel. Autograd, autocast and dispatch modes
have all run by then, and the native kernel stays in place for the calls that we pass on.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

Function = Callable[..., Any]

BACKEND_SELECT = torch._C.DispatchKey.BackendSelect
REFUSAL = "does not have a deterministic implementation"


class Declined(Exception):
    """The call is PyTorch's to run or to refuse. A replacement raises this before it has changed any tensor."""


@dataclass
class Replacement:
    op: str  # with its overload, as in `median.dim`, and with its namespace unless that is aten
    serve: Function  # takes the op's own arguments
    keys: tuple[str, ...] = ("CUDA",)
    silent: bool = False  # PyTorch varies or is slow without refusing, so there is no error to wait for
    hot: bool = False  # dense calls are so common that they must not pass through Python
    refused: bool = False  # set once this torch has refused the op

    @property
    def full_name(self) -> str:
        return self.op if "::" in self.op else "aten::" + self.op

    @property
    def namespace(self) -> str:
        return self.full_name.partition("::")[0]

    @property
    def name(self) -> str:
        return self.full_name.partition(".")[0]

    @property
    def overload(self) -> Any:
        base, _, overload = self.full_name.partition("::")[2].partition(".")
        return getattr(getattr(getattr(torch.ops, self.namespace), base), overload or "default")


@contextlib.contextmanager
def registered(replacements: Iterable[Replacement], served: Callable[[str], None]) -> Iterator[None]:
    libraries: dict[str, Any] = {}
    try:
        for replacement in replacements:
            if (library := libraries.get(replacement.namespace)) is None:
                library = libraries[replacement.namespace] = torch.library.Library(replacement.namespace, "IMPL")
            for key, native in _entries(replacement):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # of overriding a sparse kernel
                    library.impl(replacement.op, _kernel(replacement, native, served), key, with_keyset=True)
        yield
    finally:
        for library in libraries.values():
            library._destroy()


def _entries(replacement: Replacement) -> Iterator[tuple[str, Function]]:
    """The keys to register on, each with the way from there to the native kernel."""
    if replacement.namespace != "aten":
        # Its package may be imported later or never. The dispatcher keeps a kernel until its op is defined.
        name = replacement.full_name
        if not (torch._C._dispatch_has_kernel(name) and _is_taken(name)):
            yield "BackendSelect", lambda *args, **kwargs: replacement.overload.redispatch(*args, **kwargs)
        return
    op = replacement.overload
    if replacement.hot and hasattr(torch.library, "get_kernel"):
        for key in replacement.keys:
            if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
                yield key, torch.library.get_kernel(op, key).call_boxed
    elif replacement.op == "addmm":
        # An older torch cannot call a kernel that has been overridden, but the out= form has one of its own.
        for key in replacement.keys:
            yield key, _addmm_through_out
    elif not _is_taken(op.name()):
        yield "BackendSelect", op.redispatch


def _is_taken(name: str) -> bool:
    """An op that is taken, as the probe takes an allowed one, stays so."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"))


def _addmm_through_out(_: Any, bias: Any, left: Any, right: Any, **factors: Any) -> Any:
    return torch.addmm(bias, left, right, **factors, out=bias.new_empty(0))


def _kernel(replacement: Replacement, native: Function, served: Callable[[str], None]) -> Function:
    name, serve, silent = replacement.name, replacement.serve, replacement.silent
    keys = [getattr(torch._C.DispatchKey, key) for key in replacement.keys]
    is_strict, warns_only = torch._C._get_deterministic_algorithms, torch._C._get_deterministic_algorithms_warn_only

    def kernel(keyset: Any, /, *args: Any, **kwargs: Any) -> Any:
        keyset = keyset.remove(BACKEND_SELECT)
        if not (is_strict() and keyset.highestPriorityTypeId() in keys):
            return native(keyset, *args, **kwargs)
        # Each release of torch refuses fewer ops, so we step in only once this one has refused.
        if not (replacement.refused or silent or warns_only()):
            try:
                return native(keyset, *args, **kwargs)
            except RuntimeError as error:
                if REFUSAL not in str(error):
                    raise
            replacement.refused = True
        try:
            result = serve(*args, **kwargs)
        except Declined:
            pass
        else:
            served(name)
            return result
        return native(keyset, *args, **kwargs)

    return kernel


def refuse(op: str) -> None:
    """Does what strict mode would, for a call that we cannot serve and that PyTorch would let vary in silence."""
    message = f"{op} {REFUSAL}, but you set 'torch.use_deterministic_algorithms(True)'."
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)
