"""Which verdicts an execution needs, and which of them are there.

An unreadable verdict is stored like any response, and is followed by a different request that asks
again. So prepare, judge and score all find the same state in the store, and a rerun asks nothing.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any, cast

from evalrun.answers import replies
from evalrun.cache.encoding import key_of
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import ConversationRequest, Episode, Generated, GenerationRequest, Response
from evalrun.engines.stop_texts import opens_thinking
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan, scorer_of
from evalrun.stages.scoring.answered_rows import gather
from evalrun.stages.scoring.ledger import Ledger
from evalrun.tasks import verdicts
from evalrun.tasks.prompts import conversation, thinking
from evalrun.tasks.verdicts import Inquiry, Verdict
from evalrun_api.model import Generation


@dataclass(frozen=True, slots=True)
class _Attempts:
    """One inquiry, without its texts."""

    keys: tuple[str, ...]
    """In the order in which they are tried."""
    thinking_open: bool
    parse: Callable[[str], Any]
    is_conversation: bool


class Judgments:
    def __init__(self, execution: Execution, plan: Plan, model_ledger: Ledger) -> None:
        self._execution, self._plan, self._model_ledger = execution, plan, model_ledger
        self._wanted = list(map(self._attempts, self._inquiries()))
        self._by_key = {key: attempts for attempts in self._wanted for key in attempts.keys}
        self.ledger = Ledger(execution, plan, "judge", self._by_key.keys())
        self._is_readable: dict[str, bool] = {}

    @property
    def inquiry_count(self) -> int:
        return len({attempts.keys for attempts in self._wanted})

    def pending(self) -> set[str]:
        """The key of the next request for each inquiry that has no verdict and a try left."""
        return set(filter(None, map(self._next_key, self._wanted)))

    def requests(self, keys: Set[str]) -> Iterator[tuple[str, GenerationRequest]]:
        """Rendered again, since each holds a whole reply."""
        unsent = set(keys)
        for inquiry, attempts in zip(self._inquiries(), self._wanted, strict=True):
            for attempt, key in enumerate(attempts.keys):
                if key in unsent:
                    unsent.remove(key)
                    yield key, self._request(inquiry, attempt)
            if not unsent:
                return

    def conversations(self, keys: Set[str]) -> Iterator[tuple[str, ConversationRequest]]:
        if wanted := {key for key in keys if self._by_key[key].is_conversation}:
            yield from cast("Iterator[tuple[str, ConversationRequest]]", self.requests(wanted))

    def note(self, key: str, response: Response) -> None:
        attempts = self._by_key[key]
        self._is_readable[key] = _read(response, attempts.thinking_open, attempts.parse) is not None

    def verdict(self, inquiry: Inquiry) -> Verdict:
        for attempt in range(verdicts.ATTEMPTS):
            request = self._request(inquiry, attempt)
            response = self.ledger.response(key_of(request))
            if verdict := _read(response, _opens_thinking(request), inquiry.parse):
                return verdict
        assert isinstance(response, Generated)
        advice = (
            "; it was cut off, so raise judge.generation.maxTokens" if response.finish == "length" else ""
        )
        message = (
            f"the judge gave no readable verdict in {verdicts.ATTEMPTS} tries, lastly {response.text!r:.200}"
        )
        raise InvalidRow(verdicts.UNREADABLE, message + advice)

    def _next_key(self, attempts: _Attempts) -> str | None:
        for key in attempts.keys:
            if key not in self._is_readable:
                if key not in self.ledger.stored:
                    return key
                self.note(key, self.ledger.peek(key))
            if self._is_readable[key]:
                break
        return None

    def _inquiries(self) -> Iterator[Inquiry]:
        for evaluator in self._execution.spec.evaluators:
            rows = gather(self._execution, self._plan, evaluator, self._model_ledger)
            yield from scorer_of(self._execution, self._plan, evaluator).inquiries(rows)

    def _attempts(self, inquiry: Inquiry) -> _Attempts:
        requests = [self._request(inquiry, attempt) for attempt in range(verdicts.ATTEMPTS)]
        keys, first = tuple(map(key_of, requests)), requests[0]
        return _Attempts(keys, _opens_thinking(first), inquiry.parse, isinstance(first, ConversationRequest))

    def _request(self, inquiry: Inquiry, attempt: int) -> GenerationRequest:
        judge = self._execution.spec.judge
        assert judge
        if isinstance(inquiry.prompt, ConversationRequest):
            return inquiry.prompt
        settings = judge.generation or Generation()
        return conversation.generation_request(
            self._plan.pinned("judge"),
            [conversation.turn("user", inquiry.prompt(judge.instructions, attempt))],
            settings,
            may_think=thinking.gets_budget(settings),
        )


def _opens_thinking(request: GenerationRequest) -> bool:
    return isinstance(request.prompt, str) and opens_thinking(request.prompt)


def _read(response: Response, thinking_open: bool, parse: Callable[[str], Any]) -> Verdict | None:
    if isinstance(response, Episode):
        return Verdict(parse(response.result), response.text)
    reply = replies.read(cast(Generated, response), thinking_open)
    value = parse(reply.said)
    return None if value is None else Verdict(value, "\n".join(filter(None, [reply.thinking, reply.said])))
