"""The driver of data analysis: the model's turns go to an engine, and its code to the sandbox."""

from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait

from evalrun.conversations.driver import Conversation, Ending, Turn
from evalrun.core.requests import EpisodeRequest, Outcome
from evalrun.evaluators.builtin.data_analysis import agent as episode
from evalrun.evaluators.builtin.data_analysis.code_runner import CodeRunner
from evalrun.models.pinning import PinnedModel
from evalrun.sandbox.protocol import ExecutionResult
from evalrun_api.model import Model

_EPISODES_ON_A_LOCAL_MODEL = 64
_MOST_EPISODES = 256


def episodes_at_once(model: Model) -> int:
    """Each holds an interpreter and its memory."""
    wanted = 2 * model.endpoint.concurrency if model.endpoint else _EPISODES_ON_A_LOCAL_MODEL
    return min(wanted, _MOST_EPISODES)


class Analyses:
    topic = "analyses"

    def __init__(self, model: PinnedModel, runner: CodeRunner, at_once: int) -> None:
        self._model, self._runner, self._at_once = model, runner, at_once
        self._waiting: deque[tuple[str, EpisodeRequest]] = deque()
        self._running: dict[str, tuple[EpisodeRequest, episode.Rollout]] = {}
        self._steps: dict[Future[ExecutionResult], str] = {}
        self._news: list[Turn | Ending] = []

    def start(self, key: str, request: Conversation) -> None:
        assert isinstance(request, EpisodeRequest)
        self._waiting.append((key, request))

    def answer(self, turn: Turn, outcome: Outcome) -> None:
        self._advance(turn.conversation, outcome)

    def news(self, seconds: float) -> list[Turn | Ending]:
        while self._waiting and len(self._running) < self._at_once:
            key, request = self._waiting.popleft()
            self._running[key] = request, episode.rollout(request, self._model)
            self._advance(key, None)
        for step in wait(self._steps, 0 if self._news else seconds, FIRST_COMPLETED).done:
            self._advance(self._steps.pop(step), step.result())
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        self._running.clear()

    def _advance(self, key: str, news: Outcome | ExecutionResult | None) -> None:
        request, rollout = self._running[key]
        try:
            need = rollout.send(news)
        except StopIteration as end:
            del self._running[key]
            self._runner.leave(key)
            self._news.append(Ending(key, end.value))
            return
        if isinstance(need, str):
            self._steps[self._runner.run(key, request, need)] = key
        else:
            self._news.append(Turn(key, 0, need))
