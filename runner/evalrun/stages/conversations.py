"""Holding a plan's conversations: their drivers, and the place of their turns.

Only the turns, which are the model's responses, outlive a plan. What tools and scorers made of them is
stored with the plan, so each plan holds every conversation again, from the stored turns as far as they go.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing

from evalrun.cache.writer import ChunkWriter
from evalrun.conversations.dialogue import Dialogues
from evalrun.conversations.driver import Conversation, Driver
from evalrun.conversations.loop import TurnEngine
from evalrun.conversations.store import TurnStore, folder_name
from evalrun.core.requests import ConversationRequest, Failure, Outcome, Request
from evalrun.engines.base import stream
from evalrun.evaluators import kind_of
from evalrun.evaluators.builtin.data_analysis.analysis import Analyses, episodes_at_once
from evalrun.evaluators.builtin.data_analysis.code_runner import CodeRunner
from evalrun.plan import conversations
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan, task_of
from evalrun.tasks.prompts import dialogue


def engine(
    execution: Execution, plan: Plan, role: Role, runner: CodeRunner | None = None, only_replays: bool = False
) -> TurnEngine:
    model, spec = plan.pinned(role), execution.spec

    def driver_of(request: Conversation) -> Driver:
        if not isinstance(request, ConversationRequest):
            assert runner
            return Analyses(model, runner, episodes_at_once(execution.model(role)))
        if request.driver == dialogue.DRIVER:
            return Dialogues(model)
        tasks = (task_of(execution, plan, each) for each in spec.evaluators)
        judge = spec.judge if role == "judge" else None
        return next(
            filter(
                None, (kind_of(task.evaluator).driver(task, request.driver, model, judge) for task in tasks)
            )
        )

    def store_of(topic: str) -> TurnStore:
        store = TurnStore(execution.storage, spec.output.uri, folder_name(model.key, topic), plan.id)
        if not (only_replays and store.is_empty):
            for each in filter(None, (plan.model, plan.judge)):
                conversations.note_need(execution, plan, folder_name(each.key, topic))
        return store

    return TurnEngine(driver_of, store_of)


def replay(
    execution: Execution, plan: Plan, role: Role, requests: Iterable[tuple[str, ConversationRequest]]
) -> set[str]:
    """Holds the conversations whose turns are all stored, and gives their keys. No model is asked."""
    held = set[str]()
    with (
        closing(engine(execution, plan, role, only_replays=True)) as turns,
        ChunkWriter(conversations.store(execution, plan, role), plan.id) as writer,
    ):
        turns.attach(_NoModel())
        for finished in stream(turns, (each for each in requests if turns.has_turns_for(each[1]))):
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
