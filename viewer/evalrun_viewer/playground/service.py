"""Answering questions. One thread owns the model, so they wait in a queue."""

import json
import logging
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from functools import partial

from evalrun import engines
from evalrun.conversations.loop import Loop
from evalrun.conversations.scripts import ScriptDriver
from evalrun.conversations.store import TurnStore
from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.core.requests import ConversationRequest, Episode, Failure
from evalrun.engines.base import Engine, stream
from evalrun.environments.local import LocalProvider
from evalrun.evaluators.builtin.data_analysis import agent, instructions
from evalrun.evaluators.builtin.data_analysis.prompter import MAX_TABLE_BYTES
from evalrun.models import pinning
from evalrun.plan import api_keys
from evalrun.storage import NotFound, Storage
from evalrun.tasks.prompts.conversation import turn
from evalrun_api.model import Model
from evalrun_viewer.playground.conversation import LIMITS, PRELOADED, Borrowed, Conversation, Event

log = logging.getLogger(__name__)
_CONVERSATIONS_KEPT = 8
_MOST_STEPS, _TOKENS_A_TURN = 10, 1024
_STOPPED = {"error": "Stopped."}
_ENDINGS = {
    "context_full": "The conversation no longer fits the model's window. Upload the table again.",
    "refused": "The model refused.",
    "step_limit": f"The model gave no answer in {_MOST_STEPS} steps.",
    "malformed": "The model wrote neither code nor an answer.",
}


class Playground:
    def __init__(self, model: Model) -> None:
        agent.check(confined=True)
        self.model, self._storage = model, Storage()
        self._pinned = pinning.pin(self._storage, model, "playground", gpus=0)
        self._sandbox = LocalProvider(True, PRELOADED)
        self._engine: Engine | None = None
        self._conversations: dict[str, Conversation] = {}
        self._queue: dict[Conversation, Future[None]] = {}
        """The first is being answered."""
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "playground")

    def upload(self, name: str, content: bytes) -> Event:
        if not 0 < len(content) <= MAX_TABLE_BYTES:
            raise InvalidInput(f"The table must hold something, and at most {MAX_TABLE_BYTES >> 20} MiB.")
        key, conversation = uuid.uuid4().hex, Conversation(self._sandbox, name, content)
        with self._lock:
            self._conversations[key] = conversation
            if len(self._conversations) > _CONVERSATIONS_KEPT:
                self._thread.submit(self._conversations.pop(next(iter(self._conversations))).close)
        return {"conversation": key, "file": conversation.file}

    def conversation(self, key: str) -> Conversation:
        with self._lock:
            if key not in self._conversations:
                raise NotFound("This conversation has ended. Upload the table again.")
            self._conversations[key] = found = self._conversations.pop(key)
            return found

    def ask(self, conversation: Conversation, question: str) -> None:
        """What happens is added to the conversation's events."""
        with self._lock:
            if conversation in self._queue:
                raise InvalidInput("The last question is still being answered. Wait for it, or stop it.")
            conversation.stopping.clear()
            conversation.events.append({"question": question})
            self._queue[conversation] = self._thread.submit(self._answer, conversation, question)

    def questions_ahead(self, conversation: Conversation) -> int | None:
        """None if it has no open question."""
        with self._lock:
            return list(self._queue).index(conversation) if conversation in self._queue else None

    def stop(self, conversation: Conversation) -> None:
        conversation.stop()
        with self._lock:
            if conversation in self._queue and self._queue[conversation].cancel():
                conversation.events.append(_STOPPED)
                del self._queue[conversation]

    def close(self) -> None:
        for each in list(self._queue):
            self.stop(each)
        self._thread.shutdown()
        for each in self._conversations.values():
            each.close()
        self._close_engine()
        self._sandbox.close()

    def _answer(self, conversation: Conversation, question: str) -> None:
        try:
            ending = self._hold(conversation, question)
        except Exception as error:  # the page waits for an ending, and the next question for the thread
            if not isinstance(error, EvalrunError):
                log.exception("The playground failed.")
            self._close_engine()
            ending = {"error": str(error)}
        with self._lock:
            conversation.events.append(ending)
            del self._queue[conversation]

    def _hold(self, conversation: Conversation, question: str) -> Event:
        driver = ScriptDriver(agent.TOPIC, partial(agent.script, self._pinned), Borrowed(conversation))
        with closing(Loop("model", lambda _: driver, lambda _: conversation.turns)) as loop:
            for finished in stream(loop, [("question", self._request(conversation, question))]):
                if conversation.stopping.is_set():
                    break
                for _, outcome in finished:
                    assert isinstance(outcome, Episode | Failure)
                    return _end(conversation, outcome)
                if loop.waits_for_model:
                    self._engine = self._engine or self._start_engine()
                    loop.attach(self._engine)
            if loop.is_generating:
                self._close_engine()
        return _STOPPED

    def _start_engine(self) -> Engine:
        config = pinning.engine_config(
            self._storage, self.model, self._pinned, api_key=api_keys.of_model(self.model)
        )
        return engines.start(self._pinned.engine, config)

    def _close_engine(self) -> None:
        """An engine can neither drop a request nor go on after an error, so a new one must start."""
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def _request(self, conversation: Conversation, question: str) -> ConversationRequest:
        opening = (
            f"{instructions.INSTRUCTIONS['text']}\n\nThe table is the file {conversation.file}, in the "
            "working folder. To show a plot, call plt.show().\n"
        )
        settings = agent.Settings("text", _MOST_STEPS, conversation.file, "", *LIMITS)
        return ConversationRequest(
            [
                *conversation.messages,
                turn("user", f"{'' if conversation.messages else opening}Question: {question}"),
            ],
            _TOKENS_A_TURN,
            stop=(f"\n{instructions.OBSERVATION}",),
            templated=self._pinned.template is not None,
            driver=agent.driver_name(confined=True),
            script=json.dumps(asdict(settings)),
        )


def _end(conversation: Conversation, outcome: Episode | Failure) -> Event:
    if isinstance(outcome, Failure):
        return {"error": outcome.message}
    conversation.turns = TurnStore()  # the same question now deserves a new try
    if outcome.ending != "answered":
        return {"error": _ENDINGS[outcome.ending]}
    conversation.remember(outcome.trajectory)
    cut_off = {"note": f"This answer is cut off: it reached the limit of {_TOKENS_A_TURN} tokens."}
    return {"answer": outcome.text} | (cut_off if outcome.finish == "length" else {})
