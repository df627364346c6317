"""A row with several user turns, as in MT-Bench: each is asked after the model's own reply to the last."""

import json
from dataclasses import dataclass, field, replace

from evalrun.answers import replies
from evalrun.conversations.driver import Conversation, Ending, Turn
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import ConversationRequest, Episode, Failure, Generated, Message, Outcome
from evalrun.engines.stopping import opens_thinking
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import conversation
from evalrun_api.evaluator import Prompt
from evalrun_api.model import Generation

EARLIER_REPLY_CUT = "a reply before the last was cut off at its limit of tokens."


@dataclass
class _Dialogue:
    request: ConversationRequest
    messages: list[Message]
    later: list[str]
    generation: Generation
    prompt: Prompt
    changes: set[str] = field(default_factory=set)
    outcomes: set[replies.Outcome] = field(default_factory=set)


class Dialogues:
    """The driver of the requests that `tasks.prompts.dialogue` makes."""

    topic = "dialogues"

    def __init__(self, model: PinnedModel) -> None:
        self._model = model
        self._running: dict[str, _Dialogue] = {}
        self._news: list[Turn | Ending] = []

    def start(self, key: str, request: Conversation) -> None:
        assert isinstance(request, ConversationRequest)
        assert isinstance(request.prompt, list)
        script = json.loads(request.script)
        generation, prompt = Generation(**script["generation"]), Prompt(**script["prompt"])
        self._running[key] = _Dialogue(request, list(request.prompt), script["later"], generation, prompt)
        self._ask(key)

    def answer(self, turn: Turn, outcome: Outcome) -> None:
        key, asked = turn.conversation, turn.request.prompt
        if isinstance(outcome, Failure):
            return self._end(key, outcome)
        assert isinstance(outcome, Generated)
        dialogue, reply = (
            self._running[key],
            replies.read(outcome, isinstance(asked, str) and opens_thinking(asked)),
        )
        # As chat templates do, later turns see the answer without the thinking.
        said = outcome.text if outcome.finish == "refusal" else reply.said
        dialogue.outcomes.add(reply.outcome)
        if dialogue.later:
            dialogue.changes |= {EARLIER_REPLY_CUT} if reply.is_cut_off else set()
            # Some servers refuse an empty turn.
            dialogue.messages += [
                conversation.turn("assistant", said.strip() or "..."),
                conversation.turn("user", dialogue.later.pop(0)),
            ]
            return self._ask(key)
        # A judge grades all its replies together, so the worst ending is the whole dialogue's.
        finish = "length" if "truncated" in dialogue.outcomes else outcome.finish
        finish = "refusal" if "filtered" in dialogue.outcomes else finish
        trajectory = [*dialogue.messages, conversation.turn("assistant", said)]
        episode = Episode(said, finish, reply.thinking, ending="answered", trajectory=trajectory)
        return self._end(key, replace(episode, changes=tuple(dialogue.changes)))

    def news(self, seconds: float) -> list[Turn | Ending]:
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        self._running.clear()

    def _ask(self, key: str) -> None:
        dialogue = self._running[key]
        try:
            request = conversation.generation_request(
                self._model,
                list(dialogue.messages),
                dialogue.generation,
                dialogue.request.sample,
                dialogue.prompt,
                may_think=dialogue.request.spare_thinking_tokens > 0,
            )
        except InvalidRow as cause:
            self._end(key, Failure(cause.code, cause.message))
        else:
            self._news.append(Turn(key, 0, request))

    def _end(self, key: str, outcome: Episode | Failure) -> None:
        del self._running[key]
        self._news.append(Ending(key, outcome))
