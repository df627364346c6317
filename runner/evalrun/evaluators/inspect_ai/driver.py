"""Leads a task's samples through an engine: the worker's calls become turns, and its results episodes."""

import json
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

from evalrun.answers import replies
from evalrun.conversations.driver import EARLIER_REPLY_CUT, Ending, Turn
from evalrun.core.errors import InvalidRow, RunFailed
from evalrun.core.requests import ConversationRequest, Episode, EpisodeEnding, Failure, Generated, Outcome
from evalrun.evaluators.inspect_ai import samples, turns
from evalrun.evaluators.inspect_ai.messages import Answer, Call, Done, Ready, Start
from evalrun.evaluators.inspect_ai.process import FAILED, Worker
from evalrun.evaluators.inspect_ai.source import State
from evalrun.models.pinning import PinnedModel
from evalrun.tasks import verdicts
from evalrun.tasks.protocol import PlannedTask
from evalrun_api.model import Generation, Judge

RESULT_VERSION = 2
_GRADER_CUT = "a grader's reply was cut off at its limit of tokens."
_FINISHES: dict[replies.Outcome, Literal["length", "refusal"]] = {
    "truncated": "length",
    "filtered": "refusal",
}
_MOST_RESTARTS = 100


@dataclass
class _Progress:
    start: dict[str, Any]
    finishes: list[str] = field(default_factory=list)
    failure: Failure | None = None
    """It stands whatever the solver makes of the exception, so that the next run asks again."""
    is_full: bool = False
    asked: dict[int, int] = field(default_factory=dict)
    """The worker's ticket for each turn that is under way."""
    notes: set[str] = field(default_factory=set)
    signatures: dict[str, Any] = field(default_factory=dict)
    """By a tool call's id, what its server wants back with it."""


class SampleDriver:
    """A model's arguments can make a tool end the worker, or hang it. Its samples then run again in halves,
    from their stored turns, until the one that does so is alone.
    """

    def __init__(self, state: State, task: PlannedTask, model: PinnedModel, judge: Judge | None) -> None:
        evaluator, self._files = task.evaluator, task.files
        self.topic = f"inspect:{state.source.task.rpartition('/')[2]}"
        self._state, self._evaluator, self._model, self._is_judge = state, evaluator, model, judge is not None
        own = turns.settings_of(state.config, evaluator.generation)
        self._generation = (judge.generation or Generation()) if judge else own
        self._has_limit = bool(judge and judge.generation)
        self._worker: Worker | None = None
        self._running: dict[str, _Progress] = {}
        self._waiting = deque[list[tuple[str, _Progress]]]()
        self._tickets, self._restarts = count(), 0
        self._pid, self._heard_at = 0, 0.0

    def start(self, key: str, request: ConversationRequest) -> None:
        progress = _Progress(json.loads(request.script))
        if self._waiting:
            self._waiting[-1].append((key, progress))
        else:
            self._begin(key, progress)

    def answer(self, turn: Turn, outcome: Outcome) -> None:
        progress = self._running.get(turn.conversation)
        if not progress or (ticket := progress.asked.pop(turn.ticket, None)) is None:
            return None  # it was asked of a worker that has ended
        if isinstance(outcome, Generated):
            progress.finishes.append(outcome.finish)
            progress.signatures |= turns.signatures(outcome)
            lenient = self._is_judge or self._evaluator.grade_truncated
            return self._send(turns.answer_of(ticket, turn.request, outcome, lenient))
        assert isinstance(outcome, Failure)
        # Solvers know this ending. But a sample that never fitted is not the model's failure.
        if outcome.code == "prompt_too_long" and progress.finishes and not self._is_judge:
            progress.is_full = True
            return self._send(Answer(ticket, stop_reason="model_length", outcome="truncated", counts=False))
        return self._refuse(turn.conversation, ticket, outcome)

    def news(self, seconds: float) -> list[Turn | Ending]:
        if self._waiting and not self._running:
            for key, progress in self._waiting.popleft():
                self._begin(key, progress)
        news: list[Turn | Ending] = []
        try:
            while self._worker and self._worker.has_news(0 if news else seconds):
                news += self._heard(self._worker.receive())
        except RunFailed as error:
            if error.reason != FAILED or not self._pid or self._restarts >= _MOST_RESTARTS:
                raise
            return news + self._restart(Failure("sample_error", f"it ended the task's process: {error}"))
        if self._worker and self._hangs():
            limit = self._state.time_limit
            self._worker.kill(self._pid)
            return news + self._restart(Failure("time_limit", f"its own code ran for more than {limit} s"))
        return news

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._pid = None, 0

    def _begin(self, key: str, progress: _Progress) -> None:
        if not self._worker:
            state, is_judge = self._state, self._is_judge
            role, config = ("judge", {}) if is_judge else ("model", samples.config_of(self._evaluator))
            self._worker = Worker(
                state.source, self._files, "serve", code=state.code, role=role, config=config
            )
        self._running[key] = progress
        self._send(Start(key, **progress.start))

    def _send(self, message: Start | Answer) -> None:
        assert self._worker
        with suppress(ConnectionError):  # its end is heard with its news
            self._worker.send(message)
        self._heard_at = time.monotonic()

    def _heard(self, message: Ready | Call | Done) -> list[Turn | Ending]:
        self._heard_at = time.monotonic()
        if isinstance(message, Ready):
            self._pid = message.pid
        elif isinstance(message, Done):
            return [Ending(message.key, self._outcome(message))]
        elif message.key in self._running:
            return self._turns(message)
        return []

    def _hangs(self) -> bool:
        """No sample waits for the model, and none has been heard of for the task's whole limit of time."""
        limit, running = self._state.time_limit, self._running.values()
        is_silent = limit and self._pid and time.monotonic() > self._heard_at + limit
        return bool(is_silent and running and not any(each.asked for each in running))

    def _restart(self, failure: Failure) -> list[Turn | Ending]:
        self.close()
        suspects = [(key, _Progress(each.start)) for key, each in self._running.items()]
        self._running, self._restarts = {}, self._restarts + 1
        if len(suspects) == 1:
            return [Ending(suspects[0][0], failure)]
        self._waiting.extendleft(filter(None, [suspects[::2], suspects[1::2]]))
        return []

    def _turns(self, call: Call) -> list[Turn | Ending]:
        progress = self._running[call.key]
        try:
            call = replace(call, messages=turns.signed(call.messages, progress.signatures))
            request = turns.request_of(call, self._model, self._generation, self._has_limit)
        except InvalidRow as cause:
            self._refuse(call.key, call.ticket, Failure(cause.code, cause.message))
            return []
        progress.notes.update(turns.unapplied(call.config, self._model))
        progress.asked[ticket := next(self._tickets)] = call.ticket
        return [Turn(call.key, ticket, request)]

    def _refuse(self, key: str, ticket: int, failure: Failure) -> None:
        self._running[key].failure = self._running[key].failure or failure
        self._send(Answer(ticket, error=failure.message))

    def _outcome(self, done: Done) -> Episode | Failure:
        progress = self._running.pop(done.key)
        if progress.failure or done.error:
            return progress.failure or Failure("sample_error", done.error[:1000])
        found = {"start": progress.start, "snapshot": done.snapshot} if done.snapshot else done.scores
        facts = {"formatVersion": RESULT_VERSION, "counts": done.counts, "files": done.files}
        result, notes = json.dumps(facts | found), (*progress.notes, *done.notes)
        if self._is_judge:
            if not done.counts:
                return Failure(
                    verdicts.UNREADABLE, f"the grader's reply holds no verdict: it is {done.outcome}"
                )
            notes += (_GRADER_CUT,) * ("length" in progress.finishes)
            return Episode("", changes=notes, ending="answered", result=result)
        ending: EpisodeEnding = (
            "context_full" if progress.is_full else "step_limit" if done.limit else "answered"
        )
        return Episode(
            done.text,
            _FINISHES.get(done.outcome, "stop"),
            done.thinking,
            changes=notes + (EARLIER_REPLY_CUT,) * ("length" in progress.finishes[:-1]),
            ending=ending,
            trajectory=done.trajectory,
            result=result,
        )
