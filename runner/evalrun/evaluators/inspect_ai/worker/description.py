"""For prepare: a task's samples, and a trial on the first, which shows what it asks for and how it scores."""

import asyncio
import json
import re
from contextlib import chdir, suppress
from copyreg import dispatch_table
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any, get_args
from unittest.mock import patch

from inspect_ai import Task
from inspect_ai._eval.run import ensure_unique_ids
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._eval.task.results import ScorerInfo
from inspect_ai._util.registry import registry_unqualified_name
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, GenerateConfig, Model
from inspect_ai.scorer._reducer.registry import validate_reducer
from inspect_ai.scorer._scorer import unique_scorer_name
from inspect_ai.util import LimitExceededError

from evalrun.core import code_identity
from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.evaluators.inspect_ai import names
from evalrun.evaluators.inspect_ai.messages import Answer, Call, Description, Done, Start
from evalrun.evaluators.inspect_ai.worker import isolation, loader, metrics, provider, snapshots
from evalrun.evaluators.inspect_ai.worker.feed import Feed
from evalrun.evaluators.inspect_ai.worker.loader import Loaded
from evalrun_api.provenance import Setup

_MOST_TRIAL_CALLS = {"model": 3, "judge": 50}
_TRIAL_REPLIES = {"model": "ANSWER: A", "judge": "GRADE: C"}
_GRADER = re.compile("grad|judg|scor", re.IGNORECASE)
# Of epochs that are all alike, these still give the figure that their name promises.
_AVERAGES = ("mean", "median", "mode", "majority")
_UNSUPPORTED = {
    "sample_source": "makes its samples while it runs",
    "early_stopping": "stops early by a rule of its own",
}
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit")


def describe(
    loaded: Loaded,
    passed: list[str],
    name: str,
    config: dict[str, Any],
    epochs: int | None,
    limit: int | None,
) -> Description:
    task = loaded.task
    chosen = list(task.dataset)[:limit]
    _check(task, name, chosen)
    try:
        ensure_unique_ids(task.dataset)
        merged = task.config.merge(GenerateConfig(**config))
        for reducer in task.epochs_reducer or []:
            validate_reducer(epochs or task.epochs or 1, reducer)
        with chdir(loaded.folder or "."):
            samples = asyncio.run(_pinned(chosen))
    except Exception as error:
        raise InvalidInput(f"The task {name} is not valid: {loader.explained(error)}", "BadTask") from error
    code, withheld = Code(loaded, name), isolation.drop_variables(passed)
    done, calls = _trial(loaded, samples[0], config)
    _check_trial(name, done, withheld.variables)
    epochs, warnings = epochs or task.epochs or 1, _warnings(task)
    # Headers may be secrets, and this is kept with the plan.
    settings = merged.model_dump(mode="json", exclude_none=True, exclude={"extra_headers"})
    reducers = [registry_unqualified_name(each) for each in task.epochs_reducer or []]
    draws = [each for each in reducers if each.removesuffix("_score") not in _AVERAGES]
    if epochs > 1 and draws and not any("temperature" in each.config for each in calls["model"]):
        settings["temperature"] = 1.0
        warnings.append(
            f"the {epochs} epochs are sampled at temperature 1, since {draws[0]} tells nothing of greedy "
            "ones. To change that, set generation.temperature"
        )
    return Description(
        samples=samples,
        epochs=epochs,
        config=settings,
        code=loaded.code(),
        setup=code.setup(calls["model"], settings, epochs, _versions(name)),
        time_limit=min(filter(None, [task.time_limit, task.working_limit]), default=None),
        metrics=metrics.expected_names(task, done.scores, samples, epochs),
        calls=calls["model"],
        is_graded=bool(calls["judge"]),
        warnings=warnings,
    )


def _check_trial(name: str, done: Done, withheld: list[str]) -> None:
    error = done.error  # of a sample's exception, Inspect keeps only the text
    if advice := loader.install_advice(error, name):
        raise InvalidInput(f"The task {name} cannot run: {error}{advice}", "MissingExtra")
    if done.is_unsupported or "pip install" in error or "No sandbox" in error:
        raise InvalidInput(f"The task {name} cannot run: {error}.", "UnsupportedTask")
    # A role may get its first call only after a reply that the trial does not give.
    if others := sorted(
        each for each in provider.roles_asked - provider.roles_grading if not _GRADER.search(each)
    ):
        raise InvalidInput(f"The task {name} cannot run: {provider.unnamed(others[0])}.", "UnsupportedTask")
    if variable := next((each for each in withheld if each in error), None):
        raise InvalidInput(
            f"The task {name} reads {variable}, but its tools and scorers are given no keys. If they may "
            "have this one, list it in inspect.passEnv.",
            "InvalidSpec",
        )


def _check(task: Task, name: str, samples: list[Sample]) -> None:
    if sandbox := task.sandbox or next((each.sandbox for each in samples if each.sandbox), None):
        kind = "a Docker sandbox" if sandbox.type == "docker" else f"a sandbox ({sandbox.type})"
        raise InvalidInput(
            f"The task {name} needs {kind}, which evalrun does not provide. Run it with `inspect eval`.",
            "UnsupportedTask",
        )
    for field, trait in _UNSUPPORTED.items():
        if getattr(task, field):
            raise InvalidInput(f"The task {name} {trait}, which evalrun does not support.", "UnsupportedTask")
    if not samples:
        raise InvalidInput(f"The task {name} has no samples.", "InvalidData")


async def _pinned(samples: list[Sample]) -> list[dict[str, Any]]:
    """With the images themselves, and without the ids that Inspect makes up for messages."""
    media, pinned = capture_task_input_media(samples), []
    for sample in samples:
        fields = snapshots.plain(await materialize_sample_input(sample, media))
        for message in fields["input"] if isinstance(fields["input"], list) else ():
            del message["id"]
        pinned.append({name: value for name, value in fields.items() if value is not None})
    return pinned


def _trial(
    loaded: Loaded, sample: dict[str, Any], config: dict[str, Any]
) -> tuple[Done, dict[str, list[Call]]]:
    """No model runs, and no tool: every call gets a fixed text."""
    calls: dict[str, list[Call]] = {"model": [], "judge": []}
    results: list[Done] = []

    async def ask(call: Call, role: provider.Role) -> Answer:
        calls[role].append(call)
        if len(calls[role]) > (most := _MOST_TRIAL_CALLS[role]):
            raise LimitExceededError("custom", value=most, limit=most)
        return Answer(call.ticket, _TRIAL_REPLIES[role])

    def report(done: Done) -> None:
        results.append(done)
        feed.end()

    feed = Feed(loaded, None, ask, report)
    feed.run(config, lambda: feed.start(Start("trial", sample, 1)))
    return results[0], calls


def _versions(name: str) -> dict[str, str]:
    found = {}
    for package in ("inspect_ai", "inspect_evals", name.partition("/")[0]):
        with suppress(PackageNotFoundError, ValueError):
            found[package] = version(package)
    return found


def _warnings(task: Task) -> list[str]:
    found = []
    if task.model:
        found.append(f"the task names the model {task.model}, but spec.model answers")
    if task.time_limit or task.working_limit:
        found.append(
            "the task's limit of time does not apply to a whole sample, since samples wait for each other "
            "in a batch. It ends only a sample whose own code runs that long at a stretch"
        )
    return found


@dataclass(frozen=True)
class _Part:
    code: dict[str, str]
    files: set[str]
    """Those that the code names."""


class Code:
    """A task's setup, in parts: its scorers and its solver may share a file, and differ apart.

    Taken before any of it has run, since its caches and counters would count.
    """

    def __init__(self, loaded: Loaded, name: str) -> None:
        self._loaded, task = loaded, loaded.task
        self._packages = {names.PACKAGE, name.partition("/")[0]}
        scorers: dict[str, Any] = {}
        for each in task.scorer or []:
            info = ScorerInfo.from_scorer(each)
            scorers[unique_scorer_name(each, list(scorers))] = [
                each,
                info.metrics,
                info.metadata.get("bounds"),
            ]
        self._scoring = self._part(
            {f"the scorer {name}": each for name, each in scorers.items()}
            | {"the task's metrics": task.metrics, "the task's reducers": task.epochs_reducer}
        )
        self._prompts = self._part({"the solver": task.solver, "the task's setup": task.setup})

    def setup(
        self, calls: list[Call], config: dict[str, Any], epochs: int, versions: dict[str, str]
    ) -> Setup:
        """`calls` are the trial's, which show the texts that the code puts together."""
        task, data = self._loaded.task, self._loaded.opened.data
        shown = {
            "the system message": [
                each for call in calls[:1] for each in call.messages if each["role"] == "system"
            ],
            "the tools": [each for call in calls[:1] for each in call.tools],
        }
        settings = config | {name: getattr(task, name, None) for name in _LIMITS}
        settings |= {"epochs": epochs if epochs > 1 else None, "system_message": None}
        return Setup(
            prompts=self._prompts.code
            | data(self._prompts.files)
            | {name: digest(each) for name, each in shown.items() if each},
            generation={
                name: json.dumps(each) if isinstance(each, int | float | str) else digest(each)
                for name, each in settings.items()
                if each is not None
            },
            scoring=self._scoring.code | data(self._scoring.files),
            environment=versions,
        )

    def _part(self, values: dict[str, Any]) -> _Part:
        given = {name: each for name, each in values.items() if each}
        with patch.dict(dispatch_table, dict.fromkeys(get_args(ChatMessage), _without_id)):
            return _Part(
                {name: code_identity.of(each, self._packages, (Model,)) for name, each in given.items()},
                set(map(str, code_identity.files(list(given.values()), self._packages, (Model,)))),
            )


def _without_id(message: ChatMessage) -> tuple[type, tuple[Any]]:
    """Inspect makes one up for each message."""
    return dict, (message.model_dump(exclude={"id"}),)
