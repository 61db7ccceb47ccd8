"""Record what the script saves with `torch.save`, safetensors or `torch.distributed.checkpoint`.

We read what was written, after the call returns. The saved object is never looked at, so none of its code runs twice,
and each value is recorded as it will be loaded.
"""

import functools
import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .context import Context
from .patching import Function, around
from .user_code import calling_modules

if TYPE_CHECKING:
    from .save_recorder import SaveRecorder

SAFETENSORS_MODULES = ("safetensors.torch", "safetensors.numpy")


def install(context: Context) -> None:
    """Patch the functions that save, as the script imports them."""

    @functools.cache
    def recorder() -> "SaveRecorder":
        from .save_recorder import SaveRecorder  # not at start-up, which every Python process pays for

        return SaveRecorder(context)

    context.after_import("torch", lambda torch: _watch_torch(recorder(), torch))
    context.after_import("torch.distributed.checkpoint", lambda module: _watch_distributed(recorder(), module))
    for name in SAFETENSORS_MODULES:
        context.after_import(name, lambda module: _watch_safetensors(recorder(), module))


def _watch_torch(recorder: "SaveRecorder", torch: Any) -> None:
    def save(original: Function, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (len(args) < 2 and "f" not in kwargs):
            return original(*args, **kwargs)
        target = args[1] if len(args) > 1 else kwargs["f"]
        if _is_internal(target):
            return original(*args, **kwargs)
        with recorder.saving_to(target) as target:
            if len(args) > 1:
                return original(args[0], target, *args[2:], **kwargs)
            return original(*args, **kwargs | {"f": target})

    torch.save = around(torch.serialization, "save", save)


def _is_internal(target: object) -> bool:
    """Whether torch calls `save` for its own ends: to pickle a storage, to send an object, or to fill a cache."""
    caller = next(calling_modules(), "")
    return caller.startswith("torch.") and ("._" in caller or not isinstance(target, str | os.PathLike))


def _watch_safetensors(recorder: "SaveRecorder", module: ModuleType) -> None:
    """Patch `save_file`, which `save_model` calls too, and `save`, which returns the bytes."""

    def save_file(original: Function, *args: Any, **kwargs: Any) -> Any:
        with recorder.saving_to(args[1] if len(args) > 1 else kwargs.get("filename")):
            return original(*args, **kwargs)

    def save(original: Function, *args: Any, **kwargs: Any) -> Any:
        recorder.announce(None)
        content = original(*args, **kwargs)
        recorder.saved_bytes(content)
        return content

    around(module, "save_file", save_file)
    around(module, "save", save)


def _watch_distributed(recorder: "SaveRecorder", module: Any) -> None:
    """Read a distributed checkpoint once its metadata is written, since only that names its tensors."""

    def finish(original: Function, writer: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(writer, *args, **kwargs)
        recorder.saved_shards(vars(writer).get("path"), vars(writer).get("rank"))
        return result

    around(module.FileSystemWriter, "finish", finish)
