"""What a judge will be asked about replies that do not exist yet."""

from dataclasses import replace

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    Generated,
    GenerationRequest,
    Likelihood,
    Response,
)
from evalrun.plan.draft import Draft
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.stages.estimate import counting
from evalrun.stages.estimate.counting import Needs
from evalrun.stages.scoring.judgments import Judgments
from evalrun.stages.scoring.ledger import Ledger
from evalrun.tasks.prompts import conversation
from evalrun.tasks.verdicts import ATTEMPTS

# A judge that is asked again gets one more sentence.
_REMINDER_TOKENS = 128


class ForeseenLedger(Ledger):
    """A reply that is not stored is taken to be as long as it may be."""

    def __init__(self, execution: Execution, drafted: Draft) -> None:
        plan, requests = drafted.plan, drafted.requests
        super().__init__(execution, plan, "model", requests.keys, only_counts=plan.judge is None)
        self._unasked = {
            key: request if isinstance(request, ConversationRequest) else replace(request, prompt="")
            for _, key, request in (requests if plan.judge else ())
            if isinstance(request, GenerationRequest) and key not in self.stored
        }

    @property
    def foresees_all(self) -> bool:
        return not any(map(counting.is_open_ended, self._unasked.values()))

    def response(self, key: str) -> Response:
        if key in self.stored:
            return self.peek(key)
        if (request := self._unasked.get(key)) is None:
            return Likelihood(0, 1)
        if counting.is_open_ended(request):
            raise InvalidRow("not_foreseen", "the conversation has not been held yet")
        # With its key, since equal replies would share a verdict.
        text = key + counting.longest_reply(request)[len(key) :]
        if not isinstance(request, ConversationRequest):
            return Generated(text)
        trajectory = [*counting.longest_prompts(request)[-1], conversation.turn("assistant", text)]
        return Episode(text, ending="answered", trajectory=trajectory)


def judge_needs(execution: Execution, plan: Plan, ledger: ForeseenLedger) -> Needs:
    """The maxima hold even if no verdict can be read before the last try."""
    judgments = Judgments(execution, plan, ledger)
    requests = (request for _, request in judgments.requests(judgments.pending()))
    once = counting.needs(judgments.inquiry_count, requests, None)
    prompt = output = None
    if ledger.foresees_all and once.max_prompt_tokens is not None and once.max_output_tokens is not None:
        reminders = _REMINDER_TOKENS * (ATTEMPTS - 1) * once.requests.missing
        prompt, output = ATTEMPTS * once.max_prompt_tokens + reminders, ATTEMPTS * once.max_output_tokens
    most = {"max_prompt_tokens": prompt, "max_output_tokens": output}
    return once.model_copy(update=most | {"spare_thinking_tokens": ATTEMPTS * once.spare_thinking_tokens})
