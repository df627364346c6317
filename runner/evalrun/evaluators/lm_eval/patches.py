"""Changes to other libraries that last for one block, since the process may be a caller's own."""

import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_ABSENT = object()


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        if (before := vars(owner).get(name, _ABSENT)) is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)
        setattr(owner, name, value)

    def redirect(self, owner: Any, name: str, handler: Callable[..., Any]) -> None:
        """In this thread, the handler gets the real function and the call's arguments."""
        self.set(owner, name, _Redirected(getattr(owner, name), handler))

    def once_imported(self, changes: Mapping[str, Callable[[Any], None]]) -> None:
        """For packages that are slow to import, and that few tasks use."""
        for name in changes.keys() & sys.modules.keys():
            changes[name](sys.modules[name])
        sys.meta_path.insert(0, finder := _Watcher(changes))
        self.callback(sys.meta_path.remove, finder)


class _Redirected:
    """No function, which would become a method where a class keeps it."""

    def __init__(self, real: Callable[..., Any], handler: Callable[..., Any]) -> None:
        self.__wrapped__, self._handler, self._thread = real, handler, threading.get_ident()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != self._thread:
            return self.__wrapped__(*arguments, **options)
        return self._handler(self.__wrapped__, *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.__wrapped__,)


def _itself(value: Any) -> Any:
    return value


class _Watcher:
    def __init__(self, changes: Mapping[str, Callable[[Any], None]]) -> None:
        self._changes = changes

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._changes or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        loader: Any = spec.loader

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if self in sys.meta_path:
                self._changes[name](module)

        loader.exec_module = execute
        return spec
