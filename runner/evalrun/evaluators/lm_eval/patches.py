"""Changes to other libraries and to the imported modules that last for one block.

The process may be a caller's own, whose lm-eval must meet nothing of ours.
"""

import linecache
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import lm_eval.api.metrics
import lm_eval.filters
import lm_eval.tasks
from lm_eval.api import registry

from evalrun.core.code_identity import is_installed

_ABSENT = object()
BUILT_IN = Path(lm_eval.tasks.__file__).parent
_BUILT_IN = "lm_eval.tasks."
# Each with the registries that hold more about its names.
_REGISTRIES = [
    (registry.filter_registry,),
    (registry.aggregation_registry,),
    (registry.metric_registry, registry.metric_agg_registry, registry.higher_is_better_registry),
]
_Entry = tuple[dict[str, Any], str, Any]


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


class TaskModules:
    """A task's Python, imported anew for each use, and out of sight between uses.

    So an edit counts at once, and a filter can be registered again.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._own: list[_Entry] = []
        self._names: set[str] = set()
        self._others: set[str] = set()

    @contextmanager
    def visible(self) -> Iterator[None]:
        callers = self._taken_out()
        _put_back(self._own)
        try:
            with Patches() as patches:
                if self._folder:
                    self._import_from_folder(patches)
                yield
        finally:
            self._own = self._taken_out()
            _put_back(callers)

    def _import_from_folder(self, patches: Patches) -> None:
        """Its modules can import each other. Only installed ones come before them."""
        installed = [each for each in sys.path if is_installed(f"{each}/")]
        others = [each for each in sys.path if each not in installed]
        patches.set(sys, "path", [*installed, str(self._folder), *others])
        usual = SourceFileLoader.get_code

        def from_source(loader: SourceFileLoader, name: str) -> Any:
            """Python trusts its compiled copy while a file keeps its size and second."""
            if not self._holds(loader.path):
                return usual(loader, name)
            linecache.cache.pop(loader.path, None)
            return loader.source_to_code(Path(loader.path).read_bytes(), loader.path)

        patches.set(SourceFileLoader, "get_code", from_source)

    def _taken_out(self) -> list[_Entry]:
        if len(sys.modules) != len(self._others) + sum(name in sys.modules for name in self._names):
            for name in sys.modules.keys() - self._others - self._names:
                (self._names if self._is_a_tasks(name) else self._others).add(name)
            self._others &= sys.modules.keys()
        places: list[tuple[dict[str, Any], str]] = [(sys.modules, name) for name in self._names]
        for first, *rest in _REGISTRIES:
            for name, registered in first._objs.items():
                module = getattr(registered, "__module__", None) or ""
                if module in self._names or module.startswith(_BUILT_IN) or self._holds(module):
                    places += [(each._objs, name) for each in (first, *rest)]
        return [(table, name, table.pop(name)) for table, name in places if name in table]

    def _is_a_tasks(self, name: str) -> bool:
        if name.startswith(_BUILT_IN):
            return (BUILT_IN / name.removeprefix(_BUILT_IN).partition(".")[0]).is_dir()
        if self._folder and name.partition(".")[0] not in ("__main__", "evalrun", "evalrun_api"):
            with suppress(AttributeError, KeyError, TypeError, StopIteration):
                # Any other way to look would load a lazy module.
                scope = object.__getattribute__(sys.modules[name], "__dict__")
                return self._holds(str(scope.get("__file__") or next(iter(scope["__path__"]))))
        return False

    def _holds(self, path: str) -> bool:
        """The folder may be a whole project, with its installed packages."""
        below = path.removeprefix(f"{self._folder}/")
        return self._folder is not None and below != path and "-packages/" not in below


def _put_back(entries: list[_Entry]) -> None:
    for table, name, value in entries:
        table[name] = value
