"""Holding a plan's conversations: their drivers, and the place of their turns.

Only the turns, which are the model's responses, outlive a plan. What tools and scorers made of them is
stored with the plan, so each plan holds every conversation again, from the stored turns as far as they go.
"""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from evalrun.cache.writer import ChunkWriter
from evalrun.conversations.driver import Driver, DriverInputs
from evalrun.conversations.loop import Loop
from evalrun.conversations.store import CachedTurns, TurnStore, folder_name
from evalrun.core.errors import RunFailed
from evalrun.core.requests import ConversationRequest, Failure, Outcome, Request
from evalrun.engines.base import stream
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan, conversation_store, file_uri, note_need, task_of
from evalrun.plan.spool import RequestSpool


@contextmanager
def loop(execution: Execution, plan: Plan, role: Role, only_replays: bool = False) -> Iterator[Loop]:
    model, spec, fetching = plan.pinned(role), execution.spec, threading.Lock()

    def local_copy(name: str) -> Path:
        with fetching:
            if not (path := Path(folder, name)).exists():
                path.write_bytes(execution.storage.read(file_uri(execution, plan, name)))
        return path

    def driver_of(name: str) -> Driver:
        from evalrun.evaluators import kind_of  # slow to import, and infer seldom needs it

        judge = spec.judge if role == "judge" else None
        inputs = DriverInputs(name, model, execution.model(role), judge, local_copy)
        drivers = (kind_of(each).driver(task_of(execution, plan, each), inputs) for each in spec.evaluators)
        if driver := next(filter(None, drivers), None):
            return driver
        raise RunFailed(
            f"No evaluator has the driver {name}. Add its kind to evaluators.TASKS.", "UnknownDriver"
        )

    def store_of(topic: str) -> TurnStore:
        store = CachedTurns(execution.storage, spec.output.uri, folder_name(model.key, topic), plan.id)
        if not (only_replays and store.is_empty):
            for each in filter(None, (plan.model, plan.judge)):
                note_need(execution, plan, folder_name(each.key, topic))
        return store

    with tempfile.TemporaryDirectory() as folder, closing(Loop(role, driver_of, store_of)) as opened:
        yield opened


def replay_planned(execution: Execution, plan: Plan, requests: RequestSpool) -> set[str]:
    if not requests.has_turns:
        return set()
    led = ((key, each) for _, key, each in requests if isinstance(each, ConversationRequest))
    return replay(execution, plan, "model", led)


def replay(
    execution: Execution, plan: Plan, role: Role, requests: Iterable[tuple[str, ConversationRequest]]
) -> set[str]:
    """Holds the conversations whose turns are all stored, and gives their keys. No model is asked."""
    held = set[str]()
    with (
        loop(execution, plan, role, only_replays=True) as turns,
        ChunkWriter(conversation_store(execution, plan, role), plan.id) as writer,
    ):
        turns.attach(_NoModel())
        stored = (
            (key, each) for key, each in requests if not each.runs_commands and turns.has_turns_for(each)
        )
        for finished in stream(turns, stored):
            for key, outcome in finished:
                if not isinstance(outcome, Failure):
                    writer.add(key, outcome)
                    held.add(key)
    return held


class _NoModel:
    version, computed_tokens = "", 0

    def __init__(self) -> None:
        self._asked: list[str] = []

    def room(self) -> int:
        return 256

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        self._asked += [key for key, _ in requests]

    def step(self) -> list[tuple[str, Outcome]]:
        asked, self._asked = self._asked, []
        return [(key, Failure("not_stored", "this turn has yet to be asked")) for key in asked]

    def close(self) -> None:
        self._asked.clear()
