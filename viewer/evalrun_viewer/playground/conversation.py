"""One uploaded table: its interpreter, what the model remembers, and what the page shows."""

import base64
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalrun.answers import replies
from evalrun.conversations.store import TurnStore
from evalrun.core.requests import Generated, Message
from evalrun.environments.protocol import Environment, Provider
from evalrun.evaluators.builtin.data_analysis import actions, agent
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits
from evalrun.tasks.prompts.conversation import turn

Event = dict[str, Any]
LIMITS = ResourceLimits(seconds=60, memory_mb=2048)
_CHARTS = f"{__package__}.charts"
PRELOADED = (*agent.PRELOADED, _CHARTS)
_END_STEP = f"__import__('sys').modules['{_CHARTS}'].end_step()"
_BY_MATPLOTLIB = b"Software\0Matplotlib"


class Conversation:
    def __init__(self, sandbox: Provider, name: str, content: bytes) -> None:
        self.file = re.sub(r"[^\w.-]", "_", name)[-60:].lstrip(".") or "table.csv"
        self.messages: list[Message] = []
        self.events: list[Event] = [{"file": self.file}]
        self.turns = TurnStore()
        """Of questions that were stopped or failed. Asked again, they go on from there."""
        self.stopping = threading.Event()
        self._sandbox, self._folder = sandbox, tempfile.TemporaryDirectory()
        self._files = {self.file: Path(self._folder.name, "table")}
        self._files[self.file].write_bytes(content)
        self._session, self._is_running = sandbox.open(self._files, LIMITS), False
        self._lock = threading.Lock()

    def run(self, code: str) -> ExecutionResult:
        with self._lock:
            if self.stopping.is_set():
                return ExecutionResult("fault", "stopped")
            self._is_running = True
        self.events.append({"code": code})
        done = self._session.run(code)
        drawn = done if done.ending == "fault" else self._session.run(_END_STEP)
        with self._lock:
            self._is_running = False
            if drawn.ending == "fault" or self.stopping.is_set():
                self._restart()
            else:
                self.events += _shown(done, drawn)
        return done

    def remember(self, trajectory: Sequence[Message]) -> None:
        self.messages = [turn(each["role"], _without_guesses(each)) for each in trajectory]

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            if self._is_running:
                self._session.interrupt()

    def close(self) -> None:
        self._session.close()
        self._folder.cleanup()

    def _restart(self) -> None:
        self._session.close()
        self._session = self._sandbox.open(self._files, LIMITS)
        self.events.append(
            {"note": "A new interpreter has started: the table is there, the variables are gone."}
        )


class Borrowed(Provider, Environment):
    """A conversation's interpreter as one question sees it. Its variables outlast the question."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def open(self, files: Mapping[str, Path], limits: ResourceLimits) -> Environment:
        return self

    def run(self, command: str) -> ExecutionResult:
        return self._conversation.run(command)

    def interrupt(self) -> None:
        self._conversation.stop()

    def close(self) -> None:
        """The conversation closes it."""


def _shown(done: ExecutionResult, drawn: ExecutionResult) -> list[Event]:
    # A figure that the code saved is among the charts already.
    images = [*(image for image in done.plots if _BY_MATPLOTLIB not in image), *drawn.plots]
    events: list[Event] = [
        {"output": done.output, "plots": [base64.b64encode(each).decode() for each in images]}
    ]
    if drawn.ending != "completed":
        events.append({"note": f"A chart could not be drawn. {drawn.output}"})
    elif lost := int(drawn.output.split()[-1]) - len(drawn.plots):
        events.append({"note": f"{lost} more charts are not shown: they are too many or too large."})
    return events


def _without_guesses(message: Message) -> str:
    """What a model writes after its code is a guess at the output, which it must not meet again as a fact."""
    if message["role"] != "assistant":
        return str(message["content"])
    said = replies.read(Generated(message["content"])).said
    action = actions.in_text(said)
    return action.said if isinstance(action, actions.RunCode) else said if action else "..."
