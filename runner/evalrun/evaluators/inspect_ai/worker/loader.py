"""From a task's name to Inspect's Task, the same in every stage."""

import hashlib
import importlib
import itertools
import os
import random
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import metadata
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from inspect_ai import Task
from inspect_ai._eval.loader import create_file_tasks, load_file_tasks
from inspect_ai._eval.registry import _has_var_keyword, task_create
from inspect_ai._util import entrypoints
from inspect_ai._util.decorator import parse_decorators
from inspect_ai._util.registry import registry_find, registry_info, registry_lookup
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.model._model import init_active_model, init_model_roles

from evalrun.core import extras
from evalrun.core.errors import EvalrunError, InvalidInput, RunFailed
from evalrun.evaluators.inspect_ai import names
from evalrun.evaluators.inspect_ai.source import Source
from evalrun.evaluators.inspect_ai.worker import provider
from evalrun_api.inspect_task import file_of

_OURS = ("evalrun", "evalrun_api", "__main__")
_INSTALLED = tuple(os.path.realpath(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib"))
_OF_THE_SYSTEM = (*_INSTALLED, "/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/zoneinfo/")
_CODE = (".py", ".pyc")
_UNREADABLE = (
    "the task's code made a file in {}, where it cannot be read back, since credentials lie in or below "
    "that folder. A folder that is there before the run, or a temporary one, has no such limit."
)


class Opened:
    def __init__(self, home: Path | None) -> None:
        """`home` is the folder of a task in a file."""
        self._home = home
        self.read, self.written = set[str](), set[str]()
        self.blind = set[str]()
        """Folders whose new files cannot be read."""
        self._hashes: dict[str, str] = {}
        sys.addaudithook(self._note)

    def data(self, paths: set[str]) -> dict[str, str]:
        """Their hashes, by names that are the same on another machine. Code and outputs are left out."""
        found: dict[str, str] = {}
        for path in sorted(paths - self.written):
            if not path.endswith(_CODE) and os.path.isfile(path):
                with suppress(OSError):
                    self._hashes[path] = self._hashes.get(path) or _content_hash(path)
                    name = f"the file {self.inside(path) or os.path.basename(path)}"
                    found[name] = found.get(name, "") + self._hashes[path]
        return found

    def inside(self, path: str) -> str | None:
        return (
            os.path.relpath(path, self._home)
            if self._home and Path(path).is_relative_to(self._home)
            else None
        )

    def _note(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(details[0], int):
            return
        path = os.path.realpath(os.fsdecode(details[0]))
        if path.startswith(_OF_THE_SYSTEM) or "-packages/" in path:
            return
        run = provider.current_run()
        if details[2] & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
            if run and (folder := os.path.dirname(path)) in self.blind and not os.path.exists(path):
                run.notes.add(_UNREADABLE.format(folder))
            return
        self.read.add(path)
        if run and run.is_scoring:
            run.scorers_files.add(path)


def _content_hash(file: str | Path) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


@dataclass(frozen=True)
class Loaded:
    task: Task
    folder: Path | None
    """Of a task in a file."""
    opened: Opened

    def code(self) -> dict[str, str]:
        """The hash of each file that the task has imported, or read in its folder. Not installed ones."""
        modules = (
            module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in _OURS
        )
        files = {vars(module).get("__file__") for module in modules if hasattr(module, "__dict__")}
        own = {os.path.realpath(each) for each in files if isinstance(each, str)}
        own = {each for each in own if not each.startswith(_INSTALLED) and "-packages/" not in each}
        for path in self.opened.read - self.opened.written:
            parts = Path(self.opened.inside(path) or ".outside").parts
            if not any(part.startswith(".") or part == "__pycache__" for part in parts):
                own.add(path)
        return {
            self.opened.inside(each) or each: _content_hash(each)
            for each in sorted(own)
            if os.path.isfile(each)
        }


def load(source: Source, folder: Path, code: dict[str, str] | None) -> Loaded:
    """`code` is what prepare found, if it has run."""
    name = source.local_name(folder)
    file = file_of(name)
    home = Path(file).resolve().parent if file else None
    for path, expected in (code or {}).items():
        if not (found := Path(home or "", path)).is_file() or _content_hash(found) != expected:
            message = (
                f"{found} has changed since the run was prepared, or this pod lacks it. Start a new run."
            )
            raise RunFailed(message, "TaskChanged")
    opened = Opened(home)
    if file:
        _skip_plugins()
    provider.replace_all()
    init_active_model(get_model(provider.MODEL), GenerateConfig())
    init_model_roles({role: get_model(each, role=role) for role, each in provider.ROLES.items()})
    try:
        with _repeatable():
            task = (
                _from_file(Path(file), name[len(file) + 1 :], source.args)
                if file
                else _from_package(name, source.args)
            )
    except EvalrunError:
        raise
    except Exception as error:
        message = f"The task {source.task} did not load: {explained(error, source.task)}"
        if needs_sandbox(source.task):
            message += "\nIts eval lists a Docker sandbox among its needs, which evalrun does not provide."
        raise InvalidInput(message, "MissingExtra" if is_missing_package(error) else "BadTask") from error
    for number, sample in enumerate(task.dataset, 1):
        sample.id = number if sample.id is None else sample.id
    return Loaded(task, home, opened)


def needs_sandbox(name: str) -> bool:
    return bool((names.description(name).get("metadata") or {}).get("sandbox"))


def is_missing_package(error: BaseException) -> bool:
    return isinstance(error, ModuleNotFoundError) or "pip install" in str(error)


def explained(error: BaseException, task: str = "") -> str:
    text = re.sub(r"\[/?(?:bold|blue|red)\]", "", f"{type(error).__name__}: {error}").strip()
    return text + install_advice(text, task)


def install_advice(text: str, task: str) -> str:
    missing = re.search(r"No module named \W*(\w+)", text)
    if not missing:
        return ""
    extra = names.modules().get(task, ".").split(".")[1].replace("_", "-")
    has_extra = extra and extra in (metadata(names.PACKAGE).get_all("Provides-Extra") or [])
    wanted = f"'{names.PACKAGE}[{extra}]'" if has_extra else missing[1]
    return f". Run `pip install {wanted}`; on a cluster, use a runner image that has it."


def _from_file(file: Path, name: str, args: dict[str, Any]) -> Task:
    known = [each for each, _ in parse_decorators(file, "task")]
    if not name and len(known) != 1:
        raise InvalidInput(
            f"Name a task as FILE.py@NAME. {file} has {', '.join(known) or 'none'}.", "TaskNotFound"
        )
    load_file_tasks(file)
    if not (factory := registry_lookup("task", name := name or known[0])):
        listed = f" It has {', '.join(known) or 'none'}."
        raise InvalidInput(names.unknown(name, known, str(file)) + listed, "TaskNotFound")
    _check_args(factory, name, args)
    return create_file_tasks(file, [name], args)[0]


def _from_package(name: str, args: dict[str, Any]) -> Task:
    package = name.partition("/")[0]
    if name in names.modules():
        _skip_plugins()
        importlib.import_module(names.modules()[name])
    elif package == names.PACKAGE:
        extras.require("inspect", (names.PACKAGE,), name)
    if not (factory := registry_lookup("task", name)):
        entrypoints.ensure_entry_points()
        known = [registry_info(each).name for each in registry_find(lambda info: info.type == "task")]
        advice = " `evalrun benchmarks WORD` searches them. A task in a file is written FILE.py@NAME."
        raise InvalidInput(names.unknown(name, known, "an installed package") + advice, "TaskNotFound")
    _skip_plugins()
    _check_args(factory, name, args)
    return task_create(name, **args)


def _skip_plugins() -> None:
    """Inspect would import every package that extends it, which takes seconds for inspect_evals alone."""
    entrypoints._inspect_ai_eps_loaded_all = True


def _check_args(factory: Any, name: str, args: dict[str, Any]) -> None:
    """Inspect would only warn, and run the task without them."""
    known = registry_info(factory).metadata["params"]
    if (unknown := sorted(args.keys() - set(known))) and not _has_var_keyword(factory):
        message = (
            f"inspect.args.{unknown[0]} is no argument of {name}, which has {', '.join(known) or 'none'}."
        )
        raise InvalidInput(message, "InvalidSpec")


@contextmanager
def _repeatable() -> Iterator[None]:
    """A shuffle without a seed must pick the same rows and examples in each stage, and in the next run."""
    random.seed(0)
    np.random.seed(0)
    seed, numbers = random.Random.seed, itertools.count(1)

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        is_for_a_file_name = sys._getframe(2).f_globals.get("__name__") == "tempfile"
        seed(self, next(numbers) if a is None and not is_for_a_file_name else a, version)

    with patch.object(random.Random, "seed", seeded):
        yield
