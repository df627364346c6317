"""A task's Python, imported anew for each use, and out of sight between uses.

So an edit counts at once, a filter can be registered again, and a caller's own lm-eval meets nothing of ours.
"""

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import lm_eval.api.metrics
import lm_eval.filters
import lm_eval.tasks
from lm_eval.api import registry

from evalrun.core.code_identity import is_installed
from evalrun.evaluators.lm_eval.patches import Patches

BUILT_IN = Path(lm_eval.tasks.__file__).parent
_BUILT_IN = "lm_eval.tasks."
# Each with the registries that hold more about its names.
_REGISTRIES = [
    (registry.filter_registry,),
    (registry.aggregation_registry,),
    (registry.metric_registry, registry.metric_agg_registry, registry.higher_is_better_registry),
]
_Entry = tuple[dict[str, Any], str, Any]


class TaskModules:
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
