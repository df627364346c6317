"""Samples under Inspect's own `eval`, started as they come."""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

import inspect_ai
from inspect_ai import SampleSource, Task
from inspect_ai._eval.task.sample_source import enqueue_sample
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage, ContentReasoning
from inspect_ai.scorer import Scorer, Target, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

from evalrun.core.errors import RunFailed
from evalrun.core.requests import Message
from evalrun.evaluators.inspect_ai.messages import Answer, Call, Done, Ready, Start
from evalrun.evaluators.inspect_ai.process import FAILED
from evalrun.evaluators.inspect_ai.worker import provider, snapshots
from evalrun.evaluators.inspect_ai.worker.loader import Loaded
from evalrun.evaluators.inspect_ai.worker.provider import Role, Run

_DEFERRED = "the judge stage will score this sample"
Ask = Callable[[Call, Role], Awaitable[Answer]]


class Feed(SampleSource):
    """Runs the samples that it is given, until `end`. Its methods belong in the event loop."""

    def __init__(self, loaded: Loaded, role: Role | None, ask: Ask, report: Callable[[Done], None]) -> None:
        """It answers the calls of one `role`, or with None those of both."""
        self._task, self._role, self._ask, self._report = loaded.task, role, ask, report
        self._opened, self._replies = loaded.opened, dict[str, Answer]()
        self._live = {each.id: each for each in loaded.task.dataset}
        self._snapshots: dict[str, dict[str, Any]] = {}
        self._needs_judge = set[str]()
        self._has_news, self._is_over = asyncio.Event(), False
        self._begin: Callable[[], None] | None = None

    def run(self, config: dict[str, Any], begin: Callable[[], None]) -> None:
        """`begin` is called once samples can be started."""
        self._begin = begin
        config = config | {"max_connections": provider.MOST_AT_ONCE, "adaptive_connections": False}
        [log] = inspect_ai.eval(
            self._fed_task(),
            model=provider.MODEL,
            model_roles={
                role: name
                for role, name in provider.ROLES.items()
                if role not in (self._task.model_roles or {})
            },
            max_samples=self._task.max_samples or provider.MOST_AT_ONCE,
            fail_on_error=False,
            display="none",
            log_samples=False,
            log_realtime=False,
            score_display=False,
            ctl_server=False,
            acp_server=False,
            **config,
        )
        if not self._is_over:
            raise RunFailed(f"Inspect stopped: {log.error.message if log.error else log.status}", FAILED)

    def start(self, start: Start) -> None:
        sample = Sample(**start.sample)
        assert sample.id is not None
        if sample.metadata and (live := self._live.get(sample.id)):
            sample.metadata = snapshots.kept(sample.metadata, live.metadata or {})
        provider.runs[sample.id, start.epoch] = Run(start.key, self._asked)
        if start.snapshot:
            self._snapshots[start.key] = start.snapshot
        enqueue_sample(sample, epoch=start.epoch)
        self._has_news.set()

    def end(self) -> None:
        self._is_over = True
        self._has_news.set()

    async def next_samples(self) -> list[Sample] | None:
        if begin := self._begin:
            self._begin = None
            begin()
        await self._has_news.wait()
        self._has_news.clear()
        return None if self._is_over else []

    async def sample_complete(self, sample: EvalSample) -> None:
        run = provider.runs.pop((sample.id, sample.epoch))
        try:
            done = self._done(run, sample)
        except Exception as error:  # what a reply holds must not end the other samples
            done = Done(run.key, f"its result cannot be stored: {error!r}")
        self._report(done)

    def _done(self, run: Run, sample: EvalSample) -> Done:
        snapshot, reply = self._snapshots.pop(run.key, None), self._replies.pop(run.key, Answer(0))
        reply = run.scored_reply(None) if self._role == "judge" else reply
        is_deferred = run.key in self._needs_judge
        # With score_on_error, a task scores the samples whose solver failed. They earn nothing.
        is_scored = is_deferred or (self._task.score_on_error and sample.scores)
        error = run.obstacle or (sample.error.message if sample.error and not is_scored else "")
        scores = {name: snapshots.plain(each) for name, each in (sample.scores or {}).items()}
        last = sample.output.choices[0] if sample.output.choices else None
        return Done(
            run.key,
            error,
            {"scores": scores, "metadata": snapshots.plain(sample.metadata)},
            snapshot if is_deferred else None,
            sample.output.completion,
            _thinking(last.message) if last else "",
            reply.outcome,
            reply.counts
            and not (sample.error and self._task.score_on_error and _DEFERRED not in sample.error.message),
            _trajectory(sample.messages),
            sample.limit.type if sample.limit else "",
            self._opened.data(run.scorers_files),
            (*run.notes, *provider.notes),
            bool(run.obstacle),
        )

    async def _asked(self, call: Call, role: Role) -> Answer:
        if role == "judge" and self._role == "model":
            self._needs_judge.add(call.key)
            raise RuntimeError(_DEFERRED)
        return await self._ask(call, role)

    def _fed_task(self) -> Task:
        task = copy(self._task)
        task.dataset, task.sample_source, task.model = MemoryDataset([]), self, None
        # A turn's wait in our queue would count against the limits of time.
        task.time_limit = task.working_limit = None
        task.config = task.config.model_copy(update=dict.fromkeys(("timeout", "attempt_timeout", "cache")))
        task.scorer = [_evalrun_mark(self._before_scorers), *(task.scorer or [])]
        if self._role == "judge":
            task.setup, task.solver, task.cleanup = None, _evalrun_restore(self._restore), None
            task.message_limit = task.token_limit = task.turn_limit = None
        return task

    def _before_scorers(self, state: TaskState) -> None:
        run = provider.runs[state.sample_id, state.epoch]
        run.is_scoring = True
        self._replies[run.key], run.answers = run.scored_reply(state.output), {}
        if self._role == "model":
            self._snapshots[run.key] = snapshots.take(state)

    def _restore(self, state: TaskState) -> None:
        snapshots.restore(state, self._snapshots[provider.runs[state.sample_id, state.epoch].key])


@scorer(metrics=[])
def _evalrun_mark(note: Callable[[TaskState], None]) -> Scorer:
    async def score(state: TaskState, target: Target) -> None:
        note(state)

    return score


@solver
def _evalrun_restore(restore: Callable[[TaskState], None]) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        restore(state)
        return state

    return solve


def serve(
    loaded: Loaded,
    inbox: "queue.SimpleQueue[Any]",
    send: Callable[[Any], None],
    role: Role,
    config: dict[str, Any],
) -> None:
    """Until the stage closes the connection."""
    waiting: dict[int, asyncio.Future[Answer]] = {}

    async def ask(call: Call, _: Role) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        waiting[call.ticket] = answer
        send(call)
        return await answer

    def handle(message: Start | Answer) -> None:
        try:
            if isinstance(message, Start):
                feed.start(message)
            elif not (answer := waiting.pop(message.ticket)).cancelled():
                answer.set_result(message)
        except Exception as error:  # the loop would only log it, and the stage would wait for ever
            send(RunFailed(f"Inspect did not take a sample: {error!r}", FAILED))

    def relay(loop: asyncio.AbstractEventLoop, context: contextvars.Context) -> None:
        while True:
            loop.call_soon_threadsafe(handle, inbox.get(), context=context)

    def begin() -> None:
        place = asyncio.get_running_loop(), contextvars.copy_context()
        threading.Thread(target=relay, args=place, daemon=True).start()
        send(Ready(os.getpid()))

    feed = Feed(loaded, role, ask, send)
    feed.run(config, begin)


def _thinking(message: ChatMessage) -> str:
    return "\n".join(part.reasoning for part in message.content if isinstance(part, ContentReasoning))


def _trajectory(messages: list[ChatMessage]) -> list[Message]:
    turns, calls = [], dict[str | None, str]()
    for message in messages:
        turn = provider.as_message(message)
        calls |= {
            each["id"]: "{name}({arguments})".format(**each["function"])
            for each in turn.get("tool_calls", [])
        }
        extras = {"reasoning": _thinking(message), "call": calls.get(turn.get("tool_call_id"))}
        turn["content"] = turn["content"] if isinstance(turn["content"], str) else message.text
        turns.append(turn | {name: value for name, value in extras.items() if value})
    return turns
