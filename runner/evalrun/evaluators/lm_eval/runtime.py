"""What a task's code meets when it reaches outside: for data, for a metric, for NLTK's tables, for a file.

Task files call these libraries directly, so their functions are replaced within `Runtime.entered`.
"""

import builtins
import io
import logging
import math
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import datasets
import lm_eval.api.task
import lm_eval.utils
import numpy as np

from evalrun.code import devices
from evalrun.core.errors import InvalidInput
from evalrun.core.warnings import warn
from evalrun.evaluators.lm_eval.patches import Patches, TaskModules
from evalrun.evaluators.lm_eval.sources import Sources, beside, copy_folder
from evalrun_api.code_execution import CodeExecution

_DEFAULT_SECONDS = CodeExecution.model_fields["timeout_seconds"].default
TASKS, NLTK, METRICS = "tasks", "nltk_data", "metrics"
_current: "list[Runtime]" = []
_locks: dict[int, threading.RLock] = {}
"""By process, since a fork may copy a lock that is held."""
# lm-eval compiles a template anew for every row and example, which is most of its time to build prompts.
_template = lru_cache(1024)(lm_eval.utils.env.from_string)


@dataclass
class Programs:
    """Stands in for the hub's metric code_eval, which would run a model's programs in the scoring process."""

    settings: CodeExecution
    are_run: bool = False
    """Only while a row is graded. Tasks also try the metric when they are imported."""
    asked: int = 0
    timeouts: int = 0

    def passes(self, program: str, timeout: float = 3) -> bool:
        """The task's own time limit holds, unless the evaluator has another."""
        self.asked += 1
        if not self.are_run:
            return False
        own = {"timeout_seconds": timeout} if self.settings.timeout_seconds == _DEFAULT_SECONDS else {}
        status = devices.run_program(program, self.settings.model_copy(update=own)).status
        self.timeouts += status == "timeout"
        return status == "passed"

    def code_eval(
        self,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 4,
        timeout: float = 3,
    ) -> tuple[dict[str, float], dict[int, Any]]:
        verdicts = [
            [self.passes(f"{program}\n{tests}", timeout) for program in programs]
            for programs, tests in zip(predictions, references, strict=True)
        ]
        scores = {
            f"pass@{draws}": fmean(_pass_at(draws, len(each), sum(each)) for each in verdicts)
            for draws in k
            if all(len(each) >= draws for each in verdicts)
        }
        return scores, {
            row: [(at, {"task_id": row, "completion_id": at, "passed": ok}) for at, ok in enumerate(each)]
            for row, each in enumerate(verdicts)
        }


def _pass_at(draws: int, samples: int, passed: int) -> float:
    return 1 - math.comb(samples - passed, draws) / math.comb(samples, draws)


class Remarks(logging.Handler):
    """lm-eval's warnings: the first from each line of its code, since most repeat for every task or row."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._first: dict[tuple[str, int], logging.LogRecord] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._first.setdefault((record.pathname, record.lineno), record)

    def taken(self, level: int = logging.WARNING) -> list[str]:
        records, self._first = self._first.values(), {}
        return [" ".join(each.getMessage().split())[:300] for each in records if each.levelno >= level]


@dataclass
class Runtime:
    programs: Programs
    folder: Path
    """With the folders NLTK and METRICS, from the mirror or the plan."""
    task_folder: Path | None = None
    sources: Sources | None = None
    """None while scoring, which fetches nothing."""
    nltk_resources: set[str] = field(default_factory=set)
    metric_scripts: dict[str, Path] = field(default_factory=dict)
    opened: set[str] | None = None
    """While it is a set, it gathers the files that are opened."""

    @cached_property
    def remarks(self) -> Remarks:
        return Remarks()

    @cached_property
    def _modules(self) -> TaskModules:
        return TaskModules(self.task_folder)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """With lm-eval's seeds. What a task prints must not land in the output of --json."""
        with _locks.setdefault(os.getpid(), threading.RLock()), Patches() as patches:
            patches.callback(random.setstate, random.getstate())
            patches.callback(np.random.set_state, np.random.get_state())
            random.seed(0)
            np.random.seed(1234)
            _current.append(self)
            patches.callback(_current.pop)
            patches.enter_context(redirect_stdout(sys.stderr))
            patches.enter_context(self._modules.visible())
            self._change_libraries(patches)
            yield

    def _change_libraries(self, patches: Patches) -> None:
        def redirect(owner: Any, name: str, method: str) -> None:
            patches.redirect(owner, name, partial(_in_current, method))

        def change_nltk(nltk: Any) -> None:
            patches.set(nltk.data, "path", [str(self.folder / NLTK), *nltk.data.path])
            redirect(nltk.data, "find", "find_in_nltk")
            redirect(nltk, "download", "download_for_nltk")

        patches.once_imported(
            {
                "evaluate": lambda evaluate: redirect(evaluate, "load", "load_metric"),
                "nltk": change_nltk,
                # IFEval asks it for a reply's language, and unseeded it may answer differently each time.
                "langdetect": lambda langdetect: patches.set(langdetect.DetectorFactory, "seed", 0),
            }
        )
        redirect(datasets, "load_dataset", "load_dataset")
        for owner in (builtins, io) if self.task_folder else ():
            redirect(owner, "open", "open_file")
        patches.set(lm_eval.utils.env, "from_string", _template)
        patches.set(lm_eval.api.task, "tqdm", lambda rows, **_: rows)
        patches.set(log := logging.getLogger("lm_eval"), "handlers", [self.remarks])
        patches.set(log, "propagate", False)
        if self.sources:
            self.sources.configure_library(patches)

    @property
    def is_closed(self) -> bool:
        return self.sources is None or self.sources.is_closed

    def open_file(
        self, real: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **options: Any
    ) -> Any:
        if isinstance(file, str | os.PathLike) and "r" in mode and not options.get("opener"):
            name = os.fsdecode(file)
            if not os.path.isabs(name):
                if found := beside(self.task_folder, name):
                    file = name = found
                elif self.sources and os.path.isfile(name):
                    warn(f"The task reads {name} in the working folder. Move it below lmEval.includePath.")
            if self.opened is not None:
                self.opened.add(os.path.abspath(name))
        return real(file, mode, *more, **options)

    def load_dataset(self, real: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self.sources is None:
            raise RuntimeError("it loads a dataset while it is scored; only its rows are kept for that")
        return self.sources.load_dataset(real, *arguments, **options)

    def load_metric(self, real: Callable[..., Any], path: str, *arguments: Any, **options: Any) -> Any:
        if (name := Path(path).stem) == "code_eval":
            return SimpleNamespace(compute=lambda **given: programs().code_eval(**given))
        kept, path = self.folder / METRICS / name, beside(self.task_folder, path) or path
        if self.sources and self.sources.is_closed and not kept.exists():
            copy_folder(self.sources.storage, self.sources.in_mirror(METRICS, name), kept)
        if self.is_closed and not kept.exists() and not Path(path).exists():
            raise RuntimeError(f"the hub's metric {name} is in neither the mirror nor the plan")
        metric = real(str(kept / f"{name}.py") if kept.exists() else path, *arguments, **options)
        self.metric_scripts[name] = Path(sys.modules[type(metric).__module__].__file__ or "")
        return metric

    def find_in_nltk(self, real: Callable[..., Any], resource: str, *arguments: Any, **options: Any) -> Any:
        if "punkt_tab" in resource and not self.nltk_resources:
            self.nltk_resources.add("tokenizers/punkt_tab/english")
            if self.sources and self.sources.is_closed:
                copy_folder(self.sources.storage, self.sources.in_mirror(NLTK), self.folder / NLTK)
        return real(resource, *arguments, **options)

    def download_for_nltk(self, real: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return not self.is_closed and real(*arguments, **options)


def programs() -> Programs:
    return _current[-1].programs


def _in_current(method: str, real: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A module that was imported within a block may keep the replacement, and call it later."""
    if not _current:
        return real(*arguments, **options)
    return getattr(_current[-1], method)(real, *arguments, **options)


def own_files(runtime: Runtime, folder: Path | None) -> dict[str, Path]:
    """Only those that were opened, since the folder may hold anything. The dataset is not among them."""
    if folder is None:
        return {}
    paths = {Path(name) for name in runtime.opened or () if name.startswith(f"{folder}/")}
    return {f"{TASKS}/{path.relative_to(folder)}": path for path in paths if path.is_file()}


def fetched_files(runtime: Runtime) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for name, script in runtime.metric_scripts.items():
        files |= {f"{METRICS}/{name}/{path.name}": path for path in script.parent.glob("*.py")}
    for resource in runtime.nltk_resources:
        try:
            folder = Path(str(sys.modules["nltk.data"].find(f"{resource}/")))
        except LookupError:
            raise InvalidInput(
                "The task needs NLTK's sentence splitter, which could not be fetched. Run `python -m "
                "nltk.downloader punkt_tab`, name its folder in NLTK_DATA, or use `evalrun mirror`.",
                "MissingExtra",
            ) from None
        files |= {f"{NLTK}/{resource}/{path.name}": path for path in folder.iterdir()}
    return files
