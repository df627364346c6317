"""From a name to lm-eval's task objects: with their data in prepare, and without it to score.

Whatever a task's code raises becomes an error that says what to do.
"""

import re
import sys
import traceback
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

from evalrun.core.errors import EvalrunError, InvalidInput, InvalidRow, Unavailable
from evalrun.evaluators.lm_eval import figures, index
from evalrun.evaluators.lm_eval.patches import BUILT_IN
from evalrun.evaluators.lm_eval.runtime import Runtime, programs
from evalrun_api import reports

Doc = dict[str, Any]
_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "comet": "unbabel-comet",
    "cv2": "opencv-python",
    "fugashi": "'fugashi[unidic-lite]'",
    "Levenshtein": "levenshtein",
    "PIL": "pillow",
}
SCRIPT = "its dataset on the hub is a script, which `datasets` no longer runs"
_MIRROR = "Where the hub is out of reach, copy the data with `evalrun mirror` and set mirror."


@dataclass(frozen=True)
class Loaded:
    name: str
    tasks: dict[str, Any]
    groups: dict[str, Any]
    """The named one among them, if it is a group."""

    @property
    def is_single(self) -> bool:
        return not self.groups and list(self.tasks) == [self.name]

    def tasks_under(self, node: str) -> list[str]:
        if node in self.groups:
            return [task.task_name for task in self.groups[node].get_all_tasks()]
        return [node] if node in self.tasks else []

    def weighting(self, node: str, metric: str) -> bool | None:
        """None where lm-eval gives no figure: for a tag, or a metric that the group does not list."""
        if node in self.groups:
            return figures.is_weighted(self.groups[node], metric)
        return True if node in self.tasks else None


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


def with_data(tasks: Any, name: str, runtime: Runtime) -> tuple[Loaded, list[Doc]]:
    """Also gives each task's first row."""
    made = []

    def before(task: Any) -> None:
        download = task.download

        def unrecorded(*arguments: Any, **options: Any) -> None:
            assert runtime.sources
            runtime.sources.task_file = (task.config.metadata or {}).get("config_source")
            with mock.patch.object(runtime, "opened", None):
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
        vars(cruxeval)["check_correctness"] = lambda *a, **o: programs().passes(*a, **o)
    return Loaded(name, found["tasks"], found["groups"])


def missing_package(error: BaseException | None) -> str | None:
    """Task files often raise an error of their own in place of the first."""
    while error:
        if isinstance(error, ModuleNotFoundError) and error.name:
            module = error.name.partition(".")[0]
            return _DISTRIBUTIONS.get(module, module.replace("_", "-"))
        error = error.__cause__ or error.__context__
    return None


def described(error: BaseException) -> str:
    text = re.sub(r"(https?://[^\s?'\"]+)\?[^\s'\"]*", r"\1", " ".join(str(error).split()))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name} line {frame.lineno}: {text[:600]}"


def is_termination(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code == reports.EXIT_TERMINATED


def scripted(task: str) -> InvalidInput:
    return InvalidInput(
        f"{task} cannot run, here or in lm-eval: {SCRIPT}. Copy the task's YAML into lmEval.includePath, and "
        "set its dataset_path to a copy of the data in Parquet or JSON.",
        "DatasetNotFound",
    )


@contextmanager
def explained(task: str) -> Iterator[None]:
    try:
        yield
    except EvalrunError:
        raise
    except InvalidRow as error:
        raise InvalidInput(f"{task}: {error.message}", "InvalidData") from error
    except (Exception, SystemExit) as error:  # some tasks exit when they are imported
        if is_termination(error):
            raise
        if package := missing_package(error):
            advice = f"Run `pip install {package}`; on a cluster, use a runner image that has it."
            raise InvalidInput(f"{task} needs {package}. {advice}", "MissingExtra") from error
        if "Dataset scripts are no longer supported" in str(error):  # a plain RuntimeError
            raise scripted(task) from error
        if isinstance(error, ConnectionError | TimeoutError):
            raise Unavailable(f"{task} cannot reach its data: {described(error)} {_MIRROR}") from error
        if type(error).__module__.startswith(("datasets", "huggingface_hub")):
            message = f"{task} cannot load its data: {described(error)} {_MIRROR}"
            raise InvalidInput(message, "DatasetNotFound") from error
        raise InvalidInput(f"lm-eval failed on {task}: {described(error)}", "BadTask") from error
