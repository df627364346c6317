"""The one loop of all conversations. A stored turn is replayed, and the others join the model's batches.

To its caller it is an engine that takes conversations too.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace

from evalrun.cache.encoding import key_of
from evalrun.conversations.driver import Driver, Ending, Turn
from evalrun.conversations.store import TurnStore
from evalrun.core.requests import ConversationRequest, Episode, Failure, Held, Outcome, Request, UsedTurn
from evalrun.engines.base import Engine

_WAIT_SECONDS = 0.05
_REPLAYED_AT_ONCE = 64
# A turn has a key of its own in the model's engine, since the plan may hold the same request.
_OF_A_TURN = "turn-"


@dataclass(slots=True)
class _Running:
    draw: str
    prompt_tokens: int = 0
    output_tokens: int = 0
    changes: set[str] = field(default_factory=set)
    turns: list[UsedTurn] = field(default_factory=list)
    failure: Failure | None = None
    """It stands whatever the driver makes of it."""


class Loop:
    """It starts without a model, so that none is loaded while stored turns are all that is asked for."""

    def __init__(
        self, role: str, driver_of: Callable[[str], Driver], store_of: Callable[[str], TurnStore]
    ) -> None:
        """`driver_of` is called once for each driver's name, and `store_of` once for each topic."""
        self.computed_tokens, self.version = 0, ""
        self.turns_before_failing: dict[str, list[UsedTurn]] = {}
        """By the key of each conversation that failed."""
        self._model: Engine | None = None
        self._role, self._driver_of, self._store_of = role, driver_of, store_of
        self._drivers: dict[str, Driver] = {}
        self._stores: dict[str, TurnStore] = {}
        self._running: dict[str, _Running] = {}
        self._asked: dict[str, list[tuple[Driver, Turn]]] = {}
        self._unsent: list[tuple[str, Request]] = []
        self._in_flight = 0
        self._exits = ExitStack()

    @property
    def waits_for_model(self) -> bool:
        return bool(self._unsent)

    @property
    def is_generating(self) -> bool:
        return bool(self._in_flight)

    def attach(self, model: Engine) -> None:
        """The caller closes it."""
        self._model, self.version = model, model.version
        unsent, self._unsent = self._unsent, []
        self._pass_on(unsent)

    def has_turns_for(self, request: ConversationRequest) -> bool:
        """False where none of its driver's turns is stored."""
        topic = self._driver(request).topic
        return not self._stores[topic].is_empty

    def room(self) -> int:
        """A conversation between two turns keeps its place."""
        room = self._model.room() if self._model else _REPLAYED_AT_ONCE
        return max(0, room - max(0, len(self._running) - len(self._asked)))

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        self._pass_on([each for each in requests if not isinstance(each[1], ConversationRequest)])
        for key, request in requests:
            if isinstance(request, ConversationRequest):
                self._running[key] = _Running(request.draw)
                self._driver(request).start(key, request)

    def step(self) -> list[tuple[str, Outcome]]:
        finished = self._hear_drivers() if self._running else []
        if not self._model or not self._in_flight or finished:
            return finished
        outcomes = self._model.step()
        self._in_flight -= len(outcomes)
        self.computed_tokens, self.version = self._model.computed_tokens, self._model.version
        for key, outcome in outcomes:
            if key in self._asked:
                self._keep(key.removeprefix(_OF_A_TURN), self._asked.pop(key), outcome)
            else:
                finished.append((key, outcome))
        return finished

    def close(self) -> None:
        self._exits.close()

    def _driver(self, request: ConversationRequest) -> Driver:
        name = request.driver
        if name not in self._drivers:
            self._drivers[name] = driver = self._driver_of(name)
            self._exits.callback(driver.close)
            if driver.topic not in self._stores:
                self._stores[driver.topic] = self._store_of(driver.topic)
                self._exits.callback(self._stores[driver.topic].close)
        return self._drivers[name]

    def _pass_on(self, requests: Sequence[tuple[str, Request]]) -> None:
        if not self._model:
            self._unsent += requests
        elif requests:
            self._model.submit(requests)
            self._in_flight += len(requests)

    def _hear_drivers(self) -> list[tuple[str, Outcome]]:
        finished: list[tuple[str, Outcome]] = []
        new: list[tuple[str, Request]] = []
        seconds = 0 if self._in_flight else _WAIT_SECONDS / len(self._drivers)
        for driver in self._drivers.values():
            for news in driver.news(seconds):
                if isinstance(news, Ending):
                    finished.append((news.conversation, self._ended(news)))
                    continue
                turn = replace(news, request=news.request.with_draw(self._running[news.conversation].draw))
                key = key_of(turn.request)
                if turn.role not in (None, self._role):
                    why = f"it asks the {turn.role}, but this stage has only the {self._role}"
                    self._answer(driver, turn, key, Failure("role_unavailable", why))
                elif stored := self._stores[driver.topic].get(key):
                    self._answer(driver, turn, key, stored)
                elif _OF_A_TURN + key in self._asked:
                    self._asked[_OF_A_TURN + key].append((driver, turn))
                else:
                    self._asked[_OF_A_TURN + key] = [(driver, turn)]
                    new.append((_OF_A_TURN + key, turn.request))
        self._pass_on(new)
        return finished

    def _keep(self, key: str, askers: list[tuple[Driver, Turn]], outcome: Outcome) -> None:
        if not isinstance(outcome, Failure):
            for topic in {driver.topic for driver, _ in askers}:
                self._stores[topic].add(key, outcome, self.version)
        for driver, turn in askers:
            self._answer(driver, turn, key, outcome)

    def _answer(self, driver: Driver, turn: Turn, key: str, outcome: Outcome) -> None:
        running, store = self._running.get(turn.conversation), self._stores[driver.topic]
        if running is None:  # it ended without waiting for this reply
            return
        if not isinstance(outcome, Failure):
            running.changes.update(outcome.changes)
            running.turns.append(used := store.use(key))
            if store.bill(key):
                running.prompt_tokens += used.prompt_tokens
                running.output_tokens += used.output_tokens
        elif outcome.code != "prompt_too_long":  # a full window is an ending that drivers know
            running.failure = running.failure or outcome
        driver.answer(turn, outcome)

    def _ended(self, ending: Ending) -> Held | Failure:
        running = self._running.pop(ending.conversation)
        outcome = running.failure or ending.outcome
        if isinstance(outcome, Failure):
            self.turns_before_failing[ending.conversation] = running.turns
            return outcome
        return replace(
            Held(**{each.name: getattr(outcome, each.name) for each in fields(Episode)}, turns=running.turns),
            prompt_tokens=running.prompt_tokens,
            output_tokens=running.output_tokens,
            changes=tuple(sorted({*outcome.changes, *running.changes})),
        )
