"""A sample as its solver left it, so that its scorers can run later, where the judge is."""

from dataclasses import asdict
from typing import Any

from inspect_ai.event import Event
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.scorer import Score
from inspect_ai.solver import TaskState
from inspect_ai.solver._task_state import Choice, Choices
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

_KEPT_EVENTS = ("model", "tool", "info", "sample_limit")


class _Snapshot(BaseModel):
    model_config = ConfigDict(defer_build=True)

    messages: list[ChatMessage]
    output: ModelOutput
    choices: list[Choice]
    scores: dict[str, Score]
    metadata: dict[str, Any]
    store: dict[str, Any]
    events: list[Event]


def plain(value: Any) -> Any:
    """As JSON would hold it. What JSON cannot hold is null, as in Inspect's logs."""
    return to_jsonable_python(value, fallback=lambda _: None, bytes_mode="base64")


def kept(stored: dict[str, Any], live: dict[str, Any]) -> dict[str, Any]:
    """Stored values, but the task's own objects where they are the same: JSON loses their types."""
    same = {name for name in stored.keys() & live.keys() if plain(live[name]) == stored[name]}
    return {name: live[name] if name in same else value for name, value in stored.items()}


def take(state: TaskState) -> dict[str, Any]:
    fields = {
        "messages": list(state.messages),
        "output": state.output,
        "choices": [asdict(each) for each in state.choices],
        "scores": state.scores or {},
        "metadata": state.metadata,
        "store": dict(state.store.items()),
        "events": [each for each in transcript().events if each.event in _KEPT_EVENTS],
    }
    snapshot = {name: plain(value) for name, value in fields.items()}
    for event in snapshot["events"]:
        if event["event"] == "model":  # headers may be secrets, and this is stored
            event["config"]["extra_headers"] = None
    return snapshot


def restore(state: TaskState, snapshot: dict[str, Any]) -> None:
    stored = _Snapshot.model_validate(snapshot)
    state.messages, state.output, state.scores = stored.messages, stored.output, stored.scores
    state.choices, state.metadata = Choices(stored.choices), kept(stored.metadata, state.metadata)
    for name, value in stored.store.items():
        state.store.set(name, value)
    for event in stored.events:
        transcript()._event(event)
