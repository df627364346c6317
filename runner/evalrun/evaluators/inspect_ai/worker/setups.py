"""A task's setup, in parts: its scorers and its solver may share a file, and differ apart."""

import json
from copyreg import dispatch_table
from dataclasses import dataclass
from typing import Any, get_args
from unittest.mock import patch

from inspect_ai._eval.task.results import ScorerInfo
from inspect_ai.model import ChatMessage, Model
from inspect_ai.scorer._scorer import unique_scorer_name

from evalrun.core import code_identity
from evalrun.core.hashing import digest
from evalrun.evaluators.inspect_ai import names
from evalrun.evaluators.inspect_ai.messages import Call
from evalrun.evaluators.inspect_ai.worker.loading import Loaded
from evalrun_api.provenance import Setup

_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit")


@dataclass(frozen=True)
class _Part:
    code: dict[str, str]
    files: set[str]
    """Those that the code names."""


class Code:
    """Taken before any of it has run, since its caches and counters would count."""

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
