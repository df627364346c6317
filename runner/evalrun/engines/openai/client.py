"""From a request to its outcome: which calls to make, and whether an error is the row's or the run's."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.core.requests import (
    Failure,
    Generated,
    GenerationRequest,
    LikelihoodRequest,
    Outcome,
    Request,
    RollingRequest,
)
from evalrun.core.tool_calls import PROBE_TOOL
from evalrun.engines import stop_texts
from evalrun.engines.base import EngineConfig
from evalrun.engines.openai import errors, replies, request_bodies, thinking, token_bounds
from evalrun.engines.openai.errors import TRANSIENT, CallError, ErrorKind
from evalrun.engines.openai.request_bodies import BodyBuilder, Call
from evalrun.engines.openai.retry import Outages, Retrier, RetryPolicy
from evalrun.engines.openai.sender import Sender

PLAIN_PROMPT = "Say hello."
PLAIN_TURN = [{"role": "user", "content": PLAIN_PROMPT}]
PLAIN_THINKING_TOKENS = 2048
_OF_A_ROW = "tool_choice", "response_format"
LESS_THINKING = (
    "thinking got fewer tokens than its budget, to fit the endpoint's limit, and the reply was cut off."
)
MORE_TOKENS = "the model thought, and used its budget for that (generation.thinkingTokens) beyond maxTokens."
NO_BOS = "the endpoint adds no BOS token, so perplexity leaves out the text's first token."
# A request that itself brings the server down must not do so for ever.
MOST_OUTAGES_A_REQUEST = 3
SUSPECT_REJECTIONS_IN_A_ROW = 3
EMPTY_PROMPT = Failure("empty_prompt", "the prompt is empty")
EMPTY_CONTINUATION = Failure("empty_continuation", "a choice or answer is empty: there is nothing to score")
EMPTY_TEXT = Failure("empty_text", "the text is empty: there is nothing to score")


class _NoAnswer(Exception):
    """The server works, and its reply to this request is of no use."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Client:
    def __init__(self, config: EngineConfig) -> None:
        endpoint = config.model.endpoint
        if endpoint is None:
            raise InvalidInput("Engine openai needs model.endpoint.")
        self.retrier = Retrier(endpoint, Sender(endpoint, config), BodyBuilder(config.model))
        self.computed_tokens = 0
        self.version = ""
        self._config = config
        self._accepted: set[str] = set()
        self._rejections_in_a_row = 0
        self._thinks = False
        self._template_thinks: bool | None = None
        self._has_counts = self._has_echoed = False
        self._probed: set[str] = set()
        self._outages = Outages(endpoint, self.retrier.sender.address)
        self._diagnosing, self._greeting = asyncio.Lock(), asyncio.Lock()

    async def respond(self, request: Request) -> Outcome:
        await self._probe_before_buying(request)
        outages = 0
        while True:
            adaptations, ended = self.retrier.bodies.adaptations, self._outages.ended
            try:
                outcome = await self._answer(request)
                self._rejections_in_a_row = 0
                return replies.checked_for_cut_prompt(request, outcome, self._config.window)
            except _NoAnswer as useless:
                return useless.failure
            except CallError as error:
                if error.kind is ErrorKind.FILTERED and isinstance(request, GenerationRequest):
                    return Generated("", "refusal")
                if error.kind in errors.OF_THE_SETUP and not (
                    error.may_be_the_prompts or error.points_to_responses
                ):
                    raise self._run_error(error, request) from None
                retries_unspent = self.retrier.is_silence(error) and self.retrier.policy.retries
                await self._diagnose(request, error)
                if retries_unspent or self.retrier.bodies.adaptations > adaptations:
                    continue
                # A server that was down for this request may have come up just before the probe.
                says_down = error.status in (503, 521, 529, 530) or error.kind is ErrorKind.UNREACHABLE
                may_pass = error.kind in TRANSIENT or error.kind is ErrorKind.REJECTED
                met_outage = may_pass and ((says_down and not outages) or self._outages.ended > ended)
                if not met_outage or (outages := outages + 1) > MOST_OUTAGES_A_REQUEST:
                    return errors.row_failure(error, request)

    async def _diagnose(self, request: Request, error: CallError) -> None:
        """Send the plainest request with these settings, and stop the run if it cannot be made to work."""
        answered = self.retrier.answered
        is_refusal = error.kind is ErrorKind.REJECTED or error.points_to_responses
        self._rejections_in_a_row += is_refusal
        async with self._diagnosing:
            if is_refusal:
                is_known_to_work = _settings(request) in self._accepted
            else:
                is_in_doubt = error.kind in TRANSIENT or error.kind in errors.OF_THE_SETUP
                is_known_to_work = self.retrier.answered > (answered if is_in_doubt else 0)
            try:
                if is_known_to_work:
                    is_latest = self.retrier.answered == answered
                    if error.kind is ErrorKind.REJECTED and is_latest and not self._config.batches:
                        await self._outages.until_up(partial(self._still_accepts, request, error))
                    return
                # A refusal may be of the limit, so that stays; a test of health should be quick.
                is_quick = error.kind in TRANSIENT
                await self._probe(_plainest(request, is_quick, self._sends_stops(request)), is_quick)
            except CallError as general:
                raise self._run_error(general, request) from None
            if is_refusal:
                self._accepted.add(_settings(request))

    async def _probe(self, plain: Request, is_quick: bool = False) -> None:
        await self._outages.until_up(partial(self._try, plain, self.retrier.probe_policy(is_quick)))

    async def _still_accepts(self, request: Request, rejection: CallError) -> None:
        """These settings have worked, so no refusal may adapt them."""
        plain = _plainest(request, False, self._sends_stops(request))
        try:
            await self._try(plain, replace(self.retrier.policy, retries=0))
        except CallError as error:
            if error.kind is not ErrorKind.REJECTED:
                raise
            # One in other words may be of the test prompt alone.
            if error.message == rejection.message or self._rejections_in_a_row >= SUSPECT_REJECTIONS_IN_A_ROW:
                raise errors.RejectsAll(error) from error
        else:
            self._rejections_in_a_row = 0

    async def _try(self, plain: Request, policy: RetryPolicy) -> None:
        with suppress(_NoAnswer):
            match plain:
                case GenerationRequest():
                    await self._fitted(plain, policy)
                case LikelihoodRequest() | RollingRequest():
                    await self.retrier.call(plain, self._parse, policy)
                case _:
                    assert_never(plain)

    async def _probe_before_buying(self, request: Request) -> None:
        """A batch would take hours to say what the model refuses."""
        if not self._config.batches or (topic := request_bodies.topic(request)) in self._probed:
            return
        records, known = self._config.batches.orders, self.retrier.bodies.lessons
        async with self._diagnosing:
            if topic in self._probed:
                return
            if not (found := await asyncio.to_thread(request_bodies.stored_lessons, records, request)):
                try:
                    await self._probe(_plainest(request, True, self._sends_stops(request)))
                except CallError as error:
                    # Azure's deployments for batches take no single call.
                    if error.kind not in (ErrorKind.REJECTED, ErrorKind.NO_ROUTE):
                        raise self._run_error(error, request) from None
                    known[topic] = request_bodies.Lessons()
                found = await asyncio.to_thread(request_bodies.store_lessons, records, request, known[topic])
            known[topic] = found
            self._probed.add(topic)

    def _run_error(self, error: CallError, request: Request) -> EvalrunError:
        return errors.run_error(error, request, self._config, self.retrier.sender.address)

    async def _answer(self, request: Request) -> Outcome:
        match request:
            case GenerationRequest():
                return await self._generate(request) if request.prompt else EMPTY_PROMPT
            case RollingRequest():
                return await self._roll(request)
            case LikelihoodRequest():
                return await self._score(request)
            case _:
                assert_never(request)

    async def _generate(self, request: GenerationRequest) -> Generated:
        reply = await (self._continue if isinstance(request.prompt, str) else self._chat)(request)
        self._accepted.add(_settings(request))
        return reply

    async def _chat(self, request: GenerationRequest) -> Generated:
        """The spare budget for thinking is used once the model is seen to think."""
        spare = request.spare_thinking_tokens if request.max_tokens and not request.thinking_tokens else 0
        learnt = self.retrier.bodies.lessons[request_bodies.topic(request)]
        if not (spare and learnt.thinks):
            reply, has_thought = await self._chat_once(request)
            if not (spare and reply.finish == "length" and (has_thought or learnt.thinks)):
                return reply
        reply, _ = await self._chat_once(replace(request, thinking_tokens=spare))
        was_needed = reply.output_tokens > request.max_tokens
        return replace(reply, changes=(*reply.changes, MORE_TOKENS)) if was_needed else reply

    async def _chat_once(self, request: GenerationRequest) -> tuple[Generated, bool]:
        """With whether the model thought."""
        reply, has_thought = await self._fitted(replace(request, stop=()), self.retrier.policy)
        if not has_thought and await self._ends_in_thought(request, reply):
            self._note_thinking(request)
            return thinking.all_thought(reply), True
        self._note_template(reply)
        return thinking.cut(reply, request.stop, thinking.is_closed(reply.text)), has_thought

    def _note_thinking(self, request: GenerationRequest) -> None:
        topic = request_bodies.topic(request)
        if topic not in self._probed:  # a batch's bodies follow the stored lessons alone
            self.retrier.bodies.lessons[topic].thinks = True

    async def _continue(self, request: GenerationRequest) -> Generated:
        assert isinstance(request.prompt, str)
        sent = request if self._sends_stops(request) else replace(request, stop=())
        reply, _ = await self._fitted(sent, self.retrier.policy)
        if sent.stop and thinking.may_be_stopped_early(reply):
            reply, _ = await self._fitted(replace(request, stop=()), self.retrier.policy)
            self._thinks |= thinking.is_marked(reply.text)
        return thinking.cut(reply, request.stop, stop_texts.opens_thinking(request.prompt))

    def _sends_stops(self, request: Request) -> bool:
        """A server would apply stop texts inside thinking too, so it gets them only if none is expected."""
        text = request.prompt if isinstance(request, GenerationRequest) else None
        return isinstance(text, str) and not (self._thinks or stop_texts.opens_thinking(text))

    async def _ends_in_thought(self, request: GenerationRequest, reply: Generated) -> bool:
        """Where the endpoint's chat template opens the thought, a reply that is cut off shows no marker."""
        if reply.finish != "length" or not reply.text:
            return False
        async with self._greeting:
            if self._template_thinks is None:
                plain = replace(_plain_generation(request), stop=(), thinking_tokens=PLAIN_THINKING_TOKENS)
                policy = replace(self.retrier.policy, is_probe=bool(self._config.batches))
                with suppress(CallError, _NoAnswer):
                    self._note_template((await self._fitted(plain, policy))[0])
                self._template_thinks = bool(self._template_thinks)
        return self._template_thinks

    def _note_template(self, reply: Generated) -> None:
        if reply.finish == "stop" or thinking.is_marked(reply.text):
            self._template_thinks = self._template_thinks or thinking.was_opened_before(reply.text)

    async def _fitted(self, request: GenerationRequest, policy: RetryPolicy) -> tuple[Generated, bool]:
        """The reply, with as much budget for thinking as the server has room for, and whether it thought."""
        sent = request
        while True:
            try:
                reply, has_thought = await self.retrier.call(sent, self._read_generated, policy)
            except CallError as error:
                if error.kind is not ErrorKind.TOO_LONG or not sent.thinking_tokens:
                    raise
                sent = thinking.shrunk(sent, error.message)
            else:
                if isinstance(reply, Failure):
                    raise _NoAnswer(reply)
                if has_thought:
                    self._note_thinking(request)
                if reply.finish == "length" and sent is not request:
                    reply = replace(reply, changes=(*reply.changes, LESS_THINKING))
                return reply, has_thought

    async def _score(self, request: LikelihoodRequest) -> Outcome:
        if not request.continuation:
            return EMPTY_CONTINUATION
        # As in the other engines, space at the end of the context is scored with the continuation.
        context, whole = request.context.rstrip(), request.context + request.continuation
        echo = await self._echo(request, whole)
        start = replies.start_by_text(echo, whole[len(context) :])
        if start is None and context:
            alone = await self._echo(replace(request, context=context, continuation=""), context)
            start = replies.start_by_context(echo, alone)
        return replies.summed(echo, start or 0)

    async def _roll(self, request: RollingRequest) -> Outcome:
        if not request.text:
            return EMPTY_TEXT
        echo = await self._echo(request, request.text)
        if echo.tokens[0] and request.text.startswith(echo.tokens[0]):
            echo = replace(echo, changes=(*echo.changes, NO_BOS))
        return replies.summed(echo, 1)

    async def _echo(self, request: LikelihoodRequest | RollingRequest, prompt: str) -> replies.Echo:
        return await self.retrier.call(request, partial(self._read_echo, prompt), self.retrier.policy)

    def _read_generated(self, body: Any, call: Call) -> tuple[Generated | Failure, bool]:
        completion = self._parse(body, call)
        reply = replies.generated(completion, token_bounds.output_limit(call.body))
        if isinstance(reply, Failure):
            return reply, False
        is_counted = bool(completion.usage and completion.usage.shows_thinking)
        has_thought = is_counted or bool(reply.reasoning) or thinking.is_marked(reply.text)
        return replace(reply, changes=call.changes), has_thought

    def _read_echo(self, prompt: str, body: Any, call: Call) -> replies.Echo:
        if echo := replies.echoed(self._parse(body, call), prompt):
            self._has_echoed = True
            return replace(echo, changes=call.changes)
        kind = ErrorKind.BROKEN if self._has_echoed else ErrorKind.NO_ECHO
        raise CallError(kind, "its reply has no values for the prompt's tokens")

    def _parse(self, body: Any, call: Call) -> replies.Completion:
        reply = replies.parse(body, call.route)
        self.version = reply.version or self.version
        if reply.usage:
            self._has_counts = True
            self.computed_tokens += reply.usage.computed_tokens
        elif self.retrier.endpoint.token_budget and self._has_counts:
            raise CallError(ErrorKind.BROKEN, "the reply has no token counts, which tokenBudget needs")
        elif self.retrier.endpoint.token_budget:
            raise InvalidInput("The endpoint reports no token counts, so tokenBudget cannot work. Remove it.")
        return reply


def _plainest(request: Request, is_quick: bool, with_stops: bool) -> Request:
    if not isinstance(request, GenerationRequest):
        return LikelihoodRequest(PLAIN_PROMPT, "", request_bodies.is_templated(request))
    plain = replace(_plain_generation(request), stop=request.stop if with_stops else ())
    return (
        replace(plain, max_tokens=min(16, request.max_tokens or 16), thinking_tokens=0) if is_quick else plain
    )


def _plain_generation(request: GenerationRequest) -> GenerationRequest:
    """Without what is a row's own, since that may be at fault."""
    body = {name: value for name, value in (request.body or {}).items() if name not in _OF_A_ROW}
    prompt = PLAIN_PROMPT if isinstance(request.prompt, str) else PLAIN_TURN
    return replace(request, prompt=prompt, tools=(PROBE_TOOL,) if request.tools else (), body=body or None)


def _settings(request: Request) -> str:
    """What a server might refuse in a request, apart from its text."""
    if not isinstance(request, GenerationRequest):
        return repr(request_bodies.is_templated(request))
    kind = type(request.prompt).__name__ + " with tools" * bool(request.tools)
    return repr(replace(request, prompt=kind, seed=0, sample=0, draw="", tools=()))
