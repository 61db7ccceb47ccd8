"""Hook into code that we do not own: run a callback after a module is imported, and replace a function."""

import functools
import gc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

Function = Callable[..., Any]


class DelegatingFinder:
    """The base of import finders that look at or change what the other finders find."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_with_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> importlib.machinery.ModuleSpec | None:
        """Return the spec that the rest of `sys.meta_path` finds. Asked again during that search, it finds nothing."""
        if name in self._searching:
            return None
        self._searching.add(name)
        try:
            found = (f.find_spec(name, path, target) for f in sys.meta_path if hasattr(f, "find_spec"))
            return next(filter(None, found), None)
        finally:
            self._searching.discard(name)


class _ImportWatcher(DelegatingFinder):
    """An import finder that runs callbacks as soon as the modules they wait for have been executed."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = self.find_with_others(name, path, target) if name in self.waiting else None
        if spec is not None and spec.loader is not None:
            self._follow(name, spec.loader)
        return spec

    def _follow(self, name: str, loader: Any) -> None:
        """Make `loader` run the callbacks for `name` after it has executed that module."""
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                for callback in self.waiting.pop(name, []):
                    callback(module)

        loader.exec_module = exec_module


_watcher = _ImportWatcher()


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back once the script has imported `name`. We never import it early ourselves."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.waiting.setdefault(name, []).append(callback)


def is_imported(name: str) -> bool:
    """Whether a module that `after_import` was asked about has been imported to its end."""
    return name in sys.modules and name not in _watcher.waiting


class _Unbound:
    """A callable that, like a built-in function, does not become a method when it is stored on a class."""

    __name__: str

    def __init__(self, function: Function) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Give what the original has and `update_wrapper` does not copy, such as a bound method's `__self__`."""
        return getattr(vars(self).get("__wrapped__"), name)

    def __reduce__(self) -> str:
        return self.__name__


def replace(owner: Any, name: str, function: Function) -> Function:
    """Put `function` in the place of `owner.name`, looking like what was there. Returns it."""
    original = getattr(owner, name)
    if isinstance(original, BuiltinFunctionType | MethodType):
        function = _Unbound(function)
    functools.update_wrapper(function, original)
    if isinstance(owner, ModuleType):  # pickle finds a function by these, as spawned workers need
        function.__module__, function.__qualname__ = owner.__name__, name
    setattr(owner, name, function)
    return function


def around(owner: Any, name: str, wrapper: Function) -> Function:
    """Route calls of `owner.name` through `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return replace(owner, name, call)


class PatchableClass:
    """A proxy through which a method of a class written in C can be replaced. Only a diagnosis does this."""

    def __init__(self, cls: type) -> None:
        vars(self)["_class"] = cls

    def __getattr__(self, name: str) -> Any:
        return getattr(self._class, name)

    def __setattr__(self, name: str, value: object) -> None:
        import ctypes

        gc.get_referents(vars(self._class))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(self._class))
