"""From a task's name to Inspect's Task, the same in every stage."""

import importlib
import itertools
import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
from evalrun.evaluators.inspect_ai.worker.files import INSTALLED, Opened, content_hash
from evalrun_api.inspect_task import file_of

_OURS = ("evalrun", "evalrun_api", "__main__")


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
        own = {each for each in own if not each.startswith(INSTALLED) and "-packages/" not in each}
        for path in self.opened.read - self.opened.written:
            parts = Path(self.opened.inside(path) or ".outside").parts
            if not any(part.startswith(".") or part == "__pycache__" for part in parts):
                own.add(path)
        return {
            self.opened.inside(each) or each: content_hash(each)
            for each in sorted(own)
            if os.path.isfile(each)
        }


def load(source: Source, folder: Path, code: dict[str, str] | None) -> Loaded:
    """`code` is what prepare found, if it has run."""
    name = source.local_name(folder)
    file = file_of(name)
    home = Path(file).resolve().parent if file else None
    for path, expected in (code or {}).items():
        if not (found := Path(home or "", path)).is_file() or content_hash(found) != expected:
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
