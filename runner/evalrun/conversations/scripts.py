"""A conversation as straight-line code, and the driver that leads many such at once.

def script(request: ConversationRequest) -> Script:
    workspace = Workspace({}, ResourceLimits(seconds=10, memory_mb=512))
    reply = yield from ask(GenerationRequest(request.prompt, request.max_tokens))
    if isinstance(reply, Failure):
        return reply
    result = yield from workspace.run(reply.text)
    return Episode(result.output, ending="answered")

driver = ScriptDriver("my-agent", script, LocalProvider(), inputs.file)
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, assert_never

from evalrun.conversations.driver import Ending, Turn
from evalrun.core import cpus
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import ConversationRequest, Episode, Failure, Generated, GenerationRequest, Outcome
from evalrun.environments.protocol import Environment, Provider
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits

ENVIRONMENTS_AT_ONCE = 64


class _Ask(NamedTuple):
    request: GenerationRequest
    role: str | None


class _Run(NamedTuple):
    workspace: "Workspace"
    command: str


_Result = TypeVar("_Result")
Step = Generator[_Ask | _Run, Any, _Result]
"""A part of a script, to call with `yield from`."""
Script = Step[Episode | Failure]
"""It may also fail by raising InvalidRow."""


def ask(request: GenerationRequest, role: str | None = None) -> Step[Generated | Failure]:
    """Any failure but prompt_too_long fails the conversation, whatever the script makes of it."""
    reply: Generated | Failure = yield _Ask(request, role)
    return reply


@dataclass(frozen=True, eq=False)
class Workspace:
    """An environment of the conversation's own. It opens for its first command, and closes at the end."""

    files: Mapping[str, str]
    """By its name in the environment, each file's name in the plan's folder."""
    limits: ResourceLimits

    def run(self, command: str) -> Step[ExecutionResult]:
        """A fault of the environment makes the row invalid, so that no model is told of it."""
        result: ExecutionResult = yield _Run(self, command)
        if result.ending == "fault":
            raise InvalidRow("sandbox_failed", result.output)
        return result


@dataclass(slots=True)
class _Running:
    script: Script
    environments: dict[Workspace, Environment] = field(default_factory=dict)
    last_reply: Generated | None = None


class ScriptDriver:
    """Commands run in threads, so that the model works on meanwhile."""

    def __init__(
        self,
        topic: str,
        script: Callable[[ConversationRequest], Script],
        provider: Provider | None = None,
        file: Callable[[str], Path] = Path,
        at_once: int = ENVIRONMENTS_AT_ONCE,
    ) -> None:
        """It closes `provider`. With one, only `at_once` conversations are under way, to bound the memory."""
        self.topic, self._script, self._provider, self._file = topic, script, provider, file
        self._at_once = at_once if provider else math.inf
        self._waiting = deque[tuple[str, ConversationRequest]]()
        self._running: dict[str, _Running] = {}
        self._commands: dict[Future[ExecutionResult], str] = {}
        self._news: list[Turn | Ending] = []
        self._closing = threading.Event()
        # More than the cores, since a command may sleep. Waiting for a core costs it none of its time.
        self._threads = ThreadPoolExecutor(2 + cpus.available(), "command")

    def start(self, key: str, request: ConversationRequest) -> None:
        self._waiting.append((key, request))

    def answer(self, turn: Turn, outcome: Outcome) -> None:
        if isinstance(outcome, Generated):
            self._running[turn.conversation].last_reply = outcome
        self._advance(turn.conversation, outcome)

    def news(self, seconds: float) -> list[Turn | Ending]:
        while self._waiting and len(self._running) < self._at_once:
            key, request = self._waiting.popleft()
            self._running[key] = _Running(self._script(request))
            self._advance(key, None)
        for command in wait(self._commands, 0 if self._news else seconds, FIRST_COMPLETED).done:
            self._advance(self._commands.pop(command), command.result())
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        self._closing.set()
        for running in self._running.values():
            for environment in list(running.environments.values()):
                environment.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for key in list(self._running):
            self._leave(key)
        if self._provider:
            self._provider.close()

    def _advance(self, key: str, result: Outcome | ExecutionResult | None) -> None:
        running = self._running[key]
        try:
            need = running.script.send(result)
        except StopIteration as end:
            self._end(key, _ending_as(end.value, running.last_reply))
        except InvalidRow as cause:
            self._end(key, Failure(cause.code, cause.message))
        else:
            match need:
                case _Ask(request, role):
                    self._news.append(Turn(key, 0, request, role))
                case _Run(workspace, command):
                    self._commands[self._threads.submit(self._run, running, workspace, command)] = key
                case _:
                    assert_never(need)

    def _run(self, running: _Running, workspace: Workspace, command: str) -> ExecutionResult:
        assert self._provider, "a script that runs commands needs a provider"
        if workspace not in running.environments:
            files = {name: self._file(stored) for name, stored in workspace.files.items()}
            running.environments[workspace] = self._provider.open(files, workspace.limits)
        if self._closing.is_set():
            return ExecutionResult("fault", "the run is ending")
        return running.environments[workspace].run(command)

    def _end(self, key: str, outcome: Episode | Failure) -> None:
        self._leave(key)
        self._news.append(Ending(key, outcome))

    def _leave(self, key: str) -> None:
        for environment in self._running.pop(key).environments.values():
            environment.close()


def _ending_as(outcome: Episode | Failure, last: Generated | None) -> Episode | Failure:
    """An answer from a reply that was cut off or filtered is so too, whatever the script says."""
    if last and isinstance(outcome, Episode) and (outcome.ending, outcome.finish) == ("answered", "stop"):
        return replace(outcome, finish=last.finish)
    return outcome
