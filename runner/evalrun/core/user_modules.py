"""Keeping a user's module, and those of theirs that it imports, as new as their files."""

import ast
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from evalrun.core.code_identity import is_installed
from evalrun.core.hashing import digest

_STARTED = time.time_ns()
_versions: dict[str, str] = {}


def refresh(name: str) -> str:
    """If a file changed, the next import runs the modules anew. Returns the files' version.

    Otherwise they stay, with whatever the caller has set up in them.
    """
    importlib.invalidate_caches()
    modules: dict[str, Path | None] = {}
    named: set[Path] = set()
    _gather(name, modules, named)
    sources = {each: file for each, file in modules.items() if file}
    version = digest([[str(file), _changed_at(file)] for file in sorted({*sources.values(), *named})])
    outdated = [each for each, file in sources.items() if _drop_older_bytecode(file)]
    has_moved = any(
        getattr(sys.modules[each], "__file__", None) != str(sources[each])
        for each in sources.keys() & sys.modules.keys()
    )
    is_stale = (
        _versions[name] != version if name in _versions else not sys.modules.keys().isdisjoint(outdated)
    )
    if is_stale or has_moved:
        for each in modules:
            sys.modules.pop(each, None)
    _versions[name] = version
    return version


def _gather(name: str, modules: dict[str, Path | None], named: set[Path]) -> None:
    """`named` gets the files that the sources name, which they may read as they are imported."""
    if name in modules or not (spec := _own_spec(name)):
        return
    modules[name] = file = Path(spec.origin) if spec.origin else None
    _gather(name.rpartition(".")[0], modules, named)
    for node in _nodes(file) if file else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and file:
            named.update(filter(os.path.isfile, [file.parent / node.value, Path(node.value).absolute()]))
        elif isinstance(node, ast.Import):
            for each in node.names:
                _gather(each.name, modules, named)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
                for part in ("", *(f".{each.name}" for each in node.names)):
                    _gather(base + part, modules, named)


def _own_spec(name: str) -> ModuleSpec | None:
    """Where an import would find it now, without running anything."""
    parent, _, last = name.rpartition(".")
    if not last or name in sys.stdlib_module_names or name == "__main__":
        return None
    spec = None
    with suppress(ImportError, ValueError, KeyError):
        if not parent:
            spec = PathFinder.find_spec(name) or importlib.util.find_spec(name)
        elif (package := _own_spec(parent)) and package.submodule_search_locations:
            spec = PathFinder.find_spec(name, list(package.submodule_search_locations))
    if not spec or (spec.origin and not spec.origin.endswith(".py")):
        return None
    return (
        None
        if any(map(is_installed, [spec.origin] if spec.origin else spec.submodule_search_locations or ()))
        else spec
    )


def _nodes(file: Path) -> Iterator[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError):  # the import reports it
        yield from ast.walk(ast.parse(file.read_bytes()))


def _changed_at(file: Path) -> int:
    """No copy or archive can set this time back."""
    with suppress(OSError):
        return file.stat().st_ctime_ns
    return 0


def _drop_older_bytecode(source: Path) -> bool:
    """Whether the source may be newer than its last import. Python itself compares only whole seconds."""
    bytecode = Path(importlib.util.cache_from_source(str(source)))
    is_newer = _changed_at(source) > (_changed_at(bytecode) or _STARTED)
    if is_newer:
        with suppress(OSError):
            bytecode.unlink()
    return is_newer
