"""From a name to lm-eval's task objects: with their data in prepare, and without it to score."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import lm_eval.tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._index import Entry, Kind
from lm_eval.tasks._yaml_loader import load_yaml

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.lm_eval import index, surroundings
from evalrun.evaluators.lm_eval.modules import BUILT_IN
from evalrun.evaluators.lm_eval.surroundings import Surroundings

Doc = dict[str, Any]


@dataclass(frozen=True)
class Loaded:
    name: str
    tasks: dict[str, Any]
    groups: dict[str, Any]
    """The named one among them, if it is a group."""

    @property
    def is_single(self) -> bool:
        return not self.groups and list(self.tasks) == [self.name]


def manager(folder: Path | None, metadata: dict[str, Any]) -> Any:
    """As in lm-eval, a name in the folder hides a built-in one."""
    made = lm_eval.tasks.TaskManager(include_path=folder, include_defaults=False, metadata=metadata)
    members: dict[str, set[str]] = defaultdict(set)
    for name, kind, file, tags, _ in index.built_in().values():
        for tag in filter(None, tags.split(",")):
            members[tag].add(name)
        if name not in made.task_index:
            path = f"{BUILT_IN}/{file.replace('*', name)}" if file else None
            made.task_index[name] = Entry(name, Kind[kind.upper()], path, tags=members[name])
    return made


def check_name(tasks: Any, name: str, folder: Path | None) -> None:
    if name in tasks.task_index:
        return
    near = index.nearest(name, tasks.task_index)
    advice = f"Did you mean {', '.join(near)}?" if near else "`evalrun benchmarks WORD` searches the names."
    raise InvalidInput(f"lm-eval has no task, group or tag {name}. {advice}{_broken(folder)}", "UnknownTask")


def _broken(folder: Path | None) -> str:
    """lm-eval skips such a file without a word."""
    for path in sorted(folder.rglob("*.yaml")) if folder else ():
        try:
            load_yaml(path, resolve_func=False)
        except Exception as error:
            return f" In includePath, {path.name} cannot be read: {' '.join(str(error).split())}"
    return ""


def with_data(tasks: Any, name: str, around: Surroundings) -> tuple[Loaded, list[Doc]]:
    """Also gives each task's first row."""
    made = []

    def before(task: Any) -> None:
        download = task.download

        def unrecorded(*arguments: Any, **options: Any) -> None:
            assert around.sources
            around.sources.task_file = (task.config.metadata or {}).get("config_source")
            with mock.patch.object(around, "opened", None):
                download(*arguments, **options)

        task.download = unrecorded
        made.append(task)

    with before_each_task(before):
        return load(tasks, name), [task.task_docs[0] for task in made]


def without_data(tasks: Any, name: str, first_docs: list[Doc]) -> Loaded:
    waiting = iter(first_docs)

    def before(task: Any) -> None:
        docs = _OneDoc([next(waiting)])
        task.download = lambda *_, **__: None
        task.fewshot_docs = lambda: None
        task.test_docs = task.validation_docs = lambda: docs

    with before_each_task(before):
        return load(tasks, name)


class _OneDoc(list[Doc]):
    @property
    def features(self) -> Doc:
        return self[0]


@contextmanager
def before_each_task(change: Callable[[Any], None]) -> Iterator[None]:
    """A task fetches its data while it is made, so this is the only moment to step in."""
    make = ConfigurableTask.__init__

    def changed(task: Any, *arguments: Any, **options: Any) -> None:
        change(task)
        make(task, *arguments, **options)

    with mock.patch.object(ConfigurableTask, "__init__", changed):
        yield


def load(tasks: Any, name: str) -> Loaded:
    found = tasks.load([name])
    if cruxeval := sys.modules.get("lm_eval.tasks.cruxeval.utils"):  # it has a copy of code_eval's runner
        vars(cruxeval)["check_correctness"] = lambda *a, **o: surroundings.programs().passes(*a, **o)
    return Loaded(name, found["tasks"], found["groups"])
