"""The tokens of requests that have not been sent, and what a judge will be asked about their replies."""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import assert_never

from tokenizers import Tokenizer

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    Generated,
    GenerationRequest,
    Likelihood,
    LikelihoodRequest,
    Message,
    Request,
    Response,
    RollingRequest,
)
from evalrun.engines.openai import token_bounds
from evalrun.models.pinning import PinnedModel
from evalrun.plan.draft import Draft
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.stages.scoring.judgments import Judgments
from evalrun.stages.scoring.ledger import Ledger
from evalrun.storage import Storage, uris
from evalrun.tasks.prompts import conversation
from evalrun.tasks.prompts.conversation import turn
from evalrun.tasks.verdicts import ATTEMPTS
from evalrun_api.base import Record

_TOKENS_A_MESSAGE = 4
_BYTES_A_TOKEN = 4
_AT_ONCE = 64
# A judge that is asked again gets one more sentence.
_REMINDER_TOKENS = 128


class RequestTotals(Record):
    total: int
    missing: int
    """Those with no stored response. All other figures are of these."""


class Needs(Record):
    requests: RequestTotals
    prompt_tokens: int
    prompt_tokens_exact: bool
    """Whether the model's tokenizer counted them. If not, a token is taken to be four bytes."""
    max_prompt_tokens: int | None
    max_output_tokens: int | None
    max_cost: float | None = None
    """These three are null where no bound is known."""
    spare_thinking_tokens: int = 0
    """Further output that an endpoint's model may get if it turns out to think."""
    max_cost_if_thinking: float | None = None


def tokenizer(storage: Storage, model: PinnedModel) -> Tokenizer | None:
    if not model.tokenizer or "tokenizer.json" not in model.tokenizer.files:
        return None
    try:
        loaded = Tokenizer.from_buffer(storage.read(uris.join(model.tokenizer.uri, "tokenizer.json")))
    except ValueError:  # the estimate then says that its count is not exact
        return None
    loaded.no_truncation()
    loaded.no_padding()
    return loaded


def needs(total: int, missing: Iterable[Request], tokenizer: Tokenizer | None) -> Needs:
    count = likely = most = output = spare = 0
    is_exact, is_bounded, waiting = True, True, iter(missing)
    while requests := list(islice(waiting, _AT_ONCE)):
        count += len(requests)
        is_bounded &= not any(map(is_open_ended, requests))
        calls = [call for request in requests for call in _calls(request)]
        for call, counted in zip(calls, _counted(calls, tokenizer), strict=True):
            images = len(getattr(call, "images", ()))
            likely += _likely(call) if counted is None else counted
            most += (_most(call) if counted is None else counted) + token_bounds.IMAGE_TOKENS * images
            output += call.output_limit if isinstance(call, GenerationRequest) else 0
            spare += getattr(call, "spare_thinking_tokens", 0)
            is_exact &= counted is not None and not images
    return Needs(
        requests=RequestTotals(total=total, missing=count),
        prompt_tokens=likely,
        prompt_tokens_exact=is_exact and is_bounded,
        max_prompt_tokens=most if is_bounded else None,
        max_output_tokens=output if is_bounded else None,
        spare_thinking_tokens=spare,
    )


def is_open_ended(request: Request) -> bool:
    """An agent, or a harness's solver, decides how long it goes on."""
    return isinstance(request, ConversationRequest) and request.later_turns is None


def longest_reply(request: GenerationRequest) -> str:
    return "x" * (_BYTES_A_TOKEN * request.output_limit)


def longest_prompts(request: ConversationRequest) -> list[list[Message]]:
    """Of each turn that is known before the first is answered."""
    assert isinstance(request.prompt, list)
    prompts, reply = [request.prompt], turn("assistant", longest_reply(request))
    for text in request.later_turns or ():
        prompts.append([*prompts[-1], reply, turn("user", text)])
    return prompts


def _calls(request: Request) -> list[Request]:
    if isinstance(request, ConversationRequest) and not is_open_ended(request):
        return [replace(request, prompt=prompt) for prompt in longest_prompts(request)]
    return [request]


def _prompt(request: Request) -> str | list[Message]:
    match request:
        case GenerationRequest():
            return request.prompt
        case LikelihoodRequest():
            return request.context + request.continuation
        case RollingRequest():
            return request.text
        case _:
            assert_never(request)


def _counted(requests: list[Request], tokenizer: Tokenizer | None) -> list[int | None]:
    if tokenizer is None:
        return [None] * len(requests)
    prompts = list(map(_prompt, requests))
    texts = [each.encode(errors="replace").decode() if isinstance(each, str) else "" for each in prompts]
    encoded, added = tokenizer.encode_batch_fast(texts, add_special_tokens=False), len(tokenizer.encode(""))
    return [
        len(tokens) + (0 if getattr(request, "templated", False) else added)
        if isinstance(prompt, str)
        else None
        for request, prompt, tokens in zip(requests, prompts, encoded, strict=True)
    ]


def _likely(request: Request) -> int:
    if isinstance(prompt := _prompt(request), str):
        return _by_size(prompt)
    tools = getattr(request, "tools", ())
    contents = [message.get("content") or "" for message in prompt]
    texts = [each if isinstance(each, str) else "".join(p.get("text", "") for p in each) for each in contents]
    return _by_size("".join(texts) + (json.dumps(tools) if tools else "")) + _TOKENS_A_MESSAGE * len(prompt)


def _by_size(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)


def _most(request: Request) -> int:
    prompt = _prompt(request)
    return token_bounds.most_in_prompt(
        [prompt] if isinstance(prompt, str) else [prompt, getattr(request, "tools", ())]
    )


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
        return not any(map(is_open_ended, self._unasked.values()))

    def response(self, key: str) -> Response:
        if key in self.stored:
            return self.peek(key)
        if (request := self._unasked.get(key)) is None:
            return Likelihood(0, 1)
        if is_open_ended(request):
            raise InvalidRow("not_foreseen", "the conversation has not been held yet")
        # With its key, since equal replies would share a verdict.
        text = key + longest_reply(request)[len(key) :]
        if not isinstance(request, ConversationRequest):
            return Generated(text)
        trajectory = [*longest_prompts(request)[-1], conversation.turn("assistant", text)]
        return Episode(text, ending="answered", trajectory=trajectory)


def judge_needs(execution: Execution, plan: Plan, ledger: ForeseenLedger) -> Needs:
    """The maxima hold even if no verdict can be read before the last try."""
    judgments = Judgments(execution, plan, ledger)
    requests = (request for _, request in judgments.requests(judgments.pending()))
    once = needs(judgments.inquiry_count, requests, None)
    prompt = output = None
    if ledger.foresees_all and once.max_prompt_tokens is not None and once.max_output_tokens is not None:
        reminders = _REMINDER_TOKENS * (ATTEMPTS - 1) * once.requests.missing
        prompt, output = ATTEMPTS * once.max_prompt_tokens + reminders, ATTEMPTS * once.max_output_tokens
    most = {"max_prompt_tokens": prompt, "max_output_tokens": output}
    return once.model_copy(update=most | {"spare_thinking_tokens": ATTEMPTS * once.spare_thinking_tokens})
