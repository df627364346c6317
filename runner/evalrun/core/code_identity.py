"""A fingerprint of a user's code, with all that it uses. It is equal in other folders and processes."""

import ast
import dis
import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
import sysconfig
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copyreg import dispatch_table
from functools import cached_property, lru_cache, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from evalrun.core.hashing import digest

_INSTALLED = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep, "<frozen")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# With these, code reaches values by names that it computes.
_IMPORTERS = {"import_module", "__import__"}
_SEE_ALL_GLOBALS = {"globals", "eval", "exec", "__subclasses__"}
_SEE_ALL_MEMBERS = {"getattr", "vars", "__dict__"}
_LONGEST_PATH = 1024
_MOST_REMEMBERED = 1000
_before_running: dict[str, str] = {}


def of(value: object, packages: Collection[str] = (), ignoring: tuple[type, ...] = ()) -> str:
    """Of a function or any other value: its code, helpers, globals, closure, defaults and bound object.

    Installed code counts by its name, unless it is in one of `packages`. Instances of `ignoring` count by
    their type alone.
    """
    found = _Walk(packages, ignoring).whole(value)
    return _before_running.get(found, found)


def files(value: object, packages: Collection[str] = (), ignoring: tuple[type, ...] = ()) -> list[Path]:
    """Those that its texts and paths name, beside the code or in the working folder."""
    walk = _Walk(packages, ignoring)
    walk.whole(value)
    named = (Path(folder, name) for name in walk.texts if "." in name for folder in (*walk.folders, ""))
    return sorted({each.resolve() for each in named if os.path.isfile(each)})


def texts(value: object, packages: Collection[str] = ()) -> set[str]:
    """The short texts in it, such as the names of the columns that it reads."""
    walk = _Walk(packages, ())
    walk.whole(value)
    return walk.texts


@contextmanager
def running(value: object, packages: Collection[str] = ()) -> Iterator[str]:
    """Gives `of(value)`, which then stays so whatever the code does meanwhile to its caches and counters."""
    before = of(value, packages)
    try:
        yield before
    finally:
        _before_running[_Walk(packages, ()).whole(value)] = before
        for old in list(_before_running)[:-_MOST_REMEMBERED]:
            _before_running.pop(old, None)


def package_of(function: object) -> list[str]:
    """For `packages`: what a user hands over is their own code, installed or not."""
    if isinstance(function, partial):
        return package_of(function.func)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return [] if package in sys.stdlib_module_names else [package]


def is_installed(file: str) -> bool:
    """Whether a module's file is Python's own or a package's, and so not one that the user edits."""
    return file.startswith(_INSTALLED) or "-packages" + os.sep in file or file in ("built-in", "frozen")


class _Walk:
    def __init__(self, packages: Collection[str], ignoring: tuple[type, ...]) -> None:
        self._packages, self._ignoring = packages, (*ignoring, type(os.environ))
        self._seen: dict[int, tuple[object, str]] = {}
        """Each value is kept, so that its id is not given to another."""
        self.texts: set[str] = set()
        self.folders: dict[str, None] = {}

    def whole(self, value: object) -> str:
        try:
            return digest(self._of(value))
        except RecursionError:  # what cannot be seen whole equals nothing
            return uuid.uuid4().hex

    def _of(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex):
            return hex(value) if type(value) is int else repr(value)
        if type(value) is str or isinstance(value, PurePath):
            return ascii(self._text(str(value)))
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, digest(self._parts(value))
        return self._seen[id(value)][1]

    def _text(self, text: str) -> str:
        if len(text) < _LONGEST_PATH and "\n" not in text:
            self.texts.add(text)
        if text.startswith(os.sep):
            for folder in self.folders:
                if (text + os.sep).startswith(folder + os.sep):
                    return "<folder>" + text.removeprefix(folder)
        return text

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *map(self._of, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._of, value))]
        if kind in (dict, MappingProxyType):
            return ["dict", *([self._of(name), self._of(item)] for name, item in list(value.items()))]
        if kind is FunctionType:
            return self._function(value)
        if kind is MethodType:
            return ["method", self._of(value.__func__), self._of(value.__self__)]
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return ["module", "" if self._is_own_module(value) else value.__name__]
        return [self._of(kind), "" if issubclass(kind, self._ignoring) else self._of(_state(value))]

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, map(_content, function.__closure__ or ()), strict=True))
        if not self._is_own(scope.get("__name__", ""), code.co_filename):
            return [scope.get("__name__"), code.co_qualname, self._of(cells)]
        if os.path.isfile(code.co_filename):
            self.folders[os.path.dirname(os.path.abspath(code.co_filename))] = None
        steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
        for step in steps:
            if step.opname == "LOAD_CONST" and isinstance(step.argval, str):
                self._text(step.argval)
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        attributes = sorted({name for each in _nested(code) for name in each.co_names})
        if not _SEE_ALL_GLOBALS.isdisjoint(attributes):
            names |= _public(scope).keys()
        used = {name: scope[name] for name in sorted(names - {"__name__"}) if name in scope} | cells
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        members = self._members([*used.values(), *defaults, *self._imported(steps, scope)], attributes)
        if "__doc__" in attributes:
            members += [getattr(each, "__doc__", None) for each in (function, *used.values(), *members)]
        return [_body(code), self._of([used, defaults, members, _public(vars(function))])]

    def _members(self, values: Iterable[Any], names: list[str]) -> list[Any]:
        """What the code may take from the user's modules among the values."""
        members, modules = list(values), list[ModuleType]()
        start = len(members)
        for each in members:
            if issubclass(type(each), ModuleType) and each not in modules and self._is_own_module(each):
                modules.append(each)
                taken = names if _SEE_ALL_MEMBERS.isdisjoint(names) else _public(vars(each))
                members += [vars(each)[name] for name in taken if name in vars(each)]
        return members[start:]

    def _imported(self, steps: list[dis.Instruction], scope: Mapping[str, Any]) -> list[ModuleType]:
        """The user's modules that a function imports as it runs. Installed ones stay unloaded."""
        modules, name, real = [], "", [step for step in steps if step.opname != "EXTENDED_ARG"]
        imports_by_name = any(step.argval in _IMPORTERS for step in steps if isinstance(step.argval, str))
        for at, step in enumerate(real):
            with suppress(Exception):  # the function meets the same error when it runs
                if step.opname == "IMPORT_NAME":
                    level = real[at - 2].argval
                    name = importlib.util.resolve_name("." * level + step.argval, scope.get("__package__"))
                is_named = imports_by_name and step.opname == "LOAD_CONST" and isinstance(step.argval, str)
                name = step.argval if is_named else name
                if is_named or step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                    spec = importlib.util.find_spec(top := name.partition(".")[0])
                    if spec and self._is_own(
                        top, spec.origin or next(iter(spec.submodule_search_locations or ""))
                    ):
                        part = f".{step.argval}" if step.opname == "IMPORT_FROM" else ""
                        modules += [importlib.import_module(top), importlib.import_module(name + part)]
        return modules

    def _class(self, kind: type) -> list[Any]:
        module = sys.modules.get(kind.__module__)
        if module and not self._is_own_module(module):
            return [kind.__module__, kind.__qualname__]
        # pydantic takes the defaults out of the class.
        fields = vars(kind).get("__pydantic_fields__", {})
        defaults = {
            name: [each.default, each.default_factory, each.metadata] for name, each in fields.items()
        }
        return [kind.__qualname__, self._of([kind.__bases__, _public(vars(kind)), defaults])]

    def _is_own_module(self, module: ModuleType) -> bool:
        scope = vars(module)
        file = scope.get("__file__") or next(iter(scope.get("__path__", ())), None)
        return self._is_own(module.__name__, file) if file else module.__name__ == "__main__"

    def _is_own(self, module: str, file: str) -> bool:
        return not is_installed(file) or module.partition(".")[0] in self._packages


def _public(members: Mapping[str, Any]) -> dict[str, Any]:
    """Without Python's own bookkeeping, such as the module's name and the docstring."""
    return {
        name: each
        for name, each in sorted(members.items())
        if not name.startswith(("__", "_abc_")) or (isinstance(each, FunctionType) and "annotate" not in name)
    }


def _state(value: Any) -> Any:
    """As pickle would store it. A lock or a connection has none."""
    if isinstance(value, ContextVar):
        with suppress(LookupError):
            return value.get()
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    try:
        if (torch := sys.modules.get("torch")) and torch.is_tensor(value):  # its pickle holds an address
            content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), hashlib.sha256(content).hexdigest()]
        reduce: Callable[[Any], Any] | None = dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            return getattr(value, "__wrapped__", parts)
        return [*parts[:3], *(list(items or ()) for items in parts[3:5])]
    except RecursionError:
        raise
    except Exception:  # there is no one type for what refuses to be pickled
        return getattr(value, "__dict__", None)


def _content(cell: Any) -> Any:
    with suppress(ValueError):  # not assigned yet
        return cell.cell_contents


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _body(code: CodeType) -> object:
    """Its source, if that is still the loaded code's, since bytecode differs between versions of Python."""
    linecache.checkcache(code.co_filename)
    codes, sources = _compiled("".join(linecache.getlines(code.co_filename)))
    found = sources.get((code.co_firstlineno, code.co_name), [])
    return found[0] if code in codes and len(found) == 1 else _bytecode(code)


@lru_cache(64)
def _compiled(text: str) -> tuple[set[CodeType], dict[tuple[int, str], list[str]]]:
    """A file's code objects, and the source of its functions by first line and name."""
    sources: dict[tuple[int, str], list[str]] = {}
    try:
        codes = set(_nested(compile(text, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return set(), sources
    for node in ast.walk(_without_docstrings(text)):
        if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
            line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            sources.setdefault((line, getattr(node, "name", "<lambda>")), []).append(ast.unparse(node))
    return codes, sources


def _without_docstrings(text: str) -> ast.Module:
    for node in ast.walk(tree := ast.parse(text)):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Module)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _bytecode(code: CodeType) -> object:
    def argument(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return _bytecode(step.argval)
        return sorted(map(ascii, step.argval)) if isinstance(step.argval, frozenset) else ascii(step.argval)

    steps = [[step.opname, argument(step)] for step in dis.get_instructions(code)]
    return [code.co_name, code.co_varnames, code.co_argcount, code.co_exceptiontable.hex(), steps]
