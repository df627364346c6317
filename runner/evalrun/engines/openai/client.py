"""From a request to its outcome: which calls to make, and whether an error is the row's or the run's."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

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
from evalrun.core.warnings import warn
from evalrun.engines import stopping
from evalrun.engines.base import EngineConfig
from evalrun.engines.openai import errors, replies, thinking
from evalrun.engines.openai.errors import TRANSIENT, CallError, ErrorKind
from evalrun.engines.openai.request_bodies import BodyBuilder
from evalrun.engines.openai.retry import Retrier, RetryPolicy
from evalrun.engines.openai.sender import Sender

PLAIN_PROMPT = "Say hello."
PLAIN_TURN = [{"role": "user", "content": PLAIN_PROMPT}]
PLAIN_THINKING_TOKENS = 2048
LESS_THINKING = (
    "thinking got fewer tokens than its budget, to fit the endpoint's limit, and the reply was cut off."
)
EMPTY_PROMPT = Failure("empty_prompt", "the prompt is empty")
EMPTY_CONTINUATION = Failure("empty_continuation", "a choice or answer is empty: there is nothing to score")
EMPTY_TEXT = Failure("empty_text", "the text is empty: there is nothing to score")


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
        self._thinks = False
        self._template_thinks: bool | None = None
        self._warned_of_first_token = False
        self._diagnosing, self._greeting = asyncio.Lock(), asyncio.Lock()

    async def respond(self, request: Request) -> Outcome:
        adaptations = self.retrier.bodies.adaptations
        try:
            return self._within_window(await self._answer(request))
        except CallError as error:
            if error.kind is ErrorKind.FILTERED and isinstance(request, GenerationRequest):
                return Generated("", "refusal")
            if error.kind in errors.OF_THE_SETUP and not error.may_be_the_prompts:
                raise self._run_error(error, request) from None
            retries_unspent = self.retrier.is_silence(error) and self.retrier.policy.retries
            await self._diagnose(request, error)
            if retries_unspent or self.retrier.bodies.adaptations > adaptations:
                return await self.respond(request)
            return errors.row_failure(error, request)

    async def _diagnose(self, request: Request, error: CallError) -> None:
        """Send the plainest request with these settings, and stop the run if it cannot be made to work."""
        answered = self.retrier.answered
        plain = _plainest(request, error, self._sends_stops(request))
        async with self._diagnosing:
            if error.kind is ErrorKind.REJECTED:
                is_known_to_work = _settings(request) in self._accepted
            else:
                is_in_doubt = error.kind in TRANSIENT or error.kind in errors.OF_THE_SETUP
                is_known_to_work = self.retrier.answered > (answered if is_in_doubt else 0)
            if is_known_to_work:
                return
            try:
                if isinstance(plain, GenerationRequest):
                    await self._fitted(plain, self.retrier.probe_policy())
                else:
                    await self.retrier.call(
                        plain, lambda body, _: self._parse(body), self.retrier.probe_policy()
                    )
            except CallError as general:
                raise self._run_error(general, request) from None
            if error.kind is ErrorKind.REJECTED:
                self._accepted.add(_settings(request))

    def _run_error(self, error: CallError, request: Request) -> EvalrunError:
        return errors.run_error(error, request, self._config, self.retrier.sender.address)

    async def _answer(self, request: Request) -> Outcome:
        if isinstance(request, GenerationRequest):
            return await self._generate(request) if request.prompt else EMPTY_PROMPT
        if isinstance(request, RollingRequest):
            return await self._roll(request)
        return await self._score(request)

    async def _generate(self, request: GenerationRequest) -> Generated:
        sent = request if self._sends_stops(request) else replace(request, stop=())
        reply = await self._fitted(sent, self.retrier.policy)
        self._accepted.add(_settings(request))
        if not isinstance(request.prompt, str):
            if await self._ends_in_thought(request, reply):
                return thinking.all_thought(reply)
            return thinking.cut(reply, request.stop, thinking.is_closed(reply.text))
        if sent.stop and thinking.may_be_stopped_early(reply):
            reply = await self._fitted(replace(request, stop=()), self.retrier.policy)
            self._thinks |= thinking.is_marked(reply.text)
        return thinking.cut(reply, request.stop, stopping.opens_thinking(request.prompt))

    def _sends_stops(self, request: Request) -> bool:
        """A server would apply stop texts inside thinking too, so it gets them only if none is expected."""
        text = request.prompt if isinstance(request, GenerationRequest) else None
        return isinstance(text, str) and not (self._thinks or stopping.opens_thinking(text))

    async def _ends_in_thought(self, request: GenerationRequest, reply: Generated) -> bool:
        """Where the endpoint's chat template opens the thought, a reply that is cut off shows no marker."""
        self._note_template(reply)
        if reply.finish != "length" or not reply.text or reply.reasoning or thinking.is_marked(reply.text):
            return False
        async with self._greeting:
            if self._template_thinks is None:
                plain = replace(request, prompt=PLAIN_TURN, stop=(), thinking_tokens=PLAIN_THINKING_TOKENS)
                policy = replace(self.retrier.policy, is_probe=bool(self._config.batches))
                with suppress(CallError):
                    self._note_template(await self._fitted(plain, policy))
                self._template_thinks = bool(self._template_thinks)
        return self._template_thinks

    def _note_template(self, reply: Generated) -> None:
        if reply.finish == "stop" or thinking.is_marked(reply.text):
            self._template_thinks = self._template_thinks or thinking.was_opened_before(reply.text)

    async def _fitted(self, request: GenerationRequest, policy: RetryPolicy) -> Generated:
        """The reply, with as much of the budget for thinking as the server has room for."""
        sent = request
        while True:
            try:
                reply = await self.retrier.call(sent, self._read_generated, policy)
            except CallError as error:
                if error.kind is not ErrorKind.TOO_LONG or not sent.thinking_tokens:
                    raise
                sent = thinking.shrunk(sent, error.message)
            else:
                is_cut_sooner = reply.finish == "length" and sent is not request
                return replace(reply, changes=(*reply.changes, LESS_THINKING)) if is_cut_sooner else reply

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
        if echo.tokens[0] and request.text.startswith(echo.tokens[0]) and not self._warned_of_first_token:
            self._warned_of_first_token = True
            warn("The endpoint adds no BOS token, so perplexity leaves out each text's first token.")
        return replies.summed(echo, 1)

    async def _echo(self, request: LikelihoodRequest | RollingRequest, prompt: str) -> replies.Echo:
        return await self.retrier.call(request, partial(self._read_echo, prompt), self.retrier.policy)

    def _read_generated(self, body: Any, changes: tuple[str, ...]) -> Generated:
        return replace(replies.generated(self._parse(body)), changes=changes)

    def _read_echo(self, prompt: str, body: Any, changes: tuple[str, ...]) -> replies.Echo:
        if echo := replies.echoed(self._parse(body), prompt):
            return replace(echo, changes=changes)
        raise CallError(ErrorKind.NO_ECHO, "its reply has no values for the prompt's tokens")

    def _parse(self, body: Any) -> replies.Completion:
        reply = replies.parse(body)
        self.version = reply.version or self.version
        if reply.usage:
            self.computed_tokens += reply.usage.computed_tokens
        elif self.retrier.endpoint.token_budget:
            raise InvalidInput("The endpoint reports no token counts, so tokenBudget cannot work. Remove it.")
        return reply

    def _within_window(self, outcome: Outcome) -> Outcome:
        most = self._config.window
        if most and not isinstance(outcome, Failure) and outcome.prompt_tokens > most:
            message = f"the prompt has {outcome.prompt_tokens} tokens, and maxModelLen is {most}"
            return Failure("prompt_too_long", message)
        return outcome


def _plainest(request: Request, error: CallError, with_stops: bool) -> Request:
    if not isinstance(request, GenerationRequest):
        return LikelihoodRequest(PLAIN_PROMPT, "", getattr(request, "templated", False))
    plain = replace(request, prompt=PLAIN_PROMPT if isinstance(request.prompt, str) else PLAIN_TURN)
    plain = replace(plain, tools=(PROBE_TOOL,) if request.tools else ())  # a row's own may be at fault
    # A refusal may be of the settings, so they stay; a test of health should be quick.
    if error.kind in TRANSIENT:
        return replace(plain, max_tokens=min(16, request.max_tokens), thinking_tokens=0, stop=())
    return plain if with_stops else replace(plain, stop=())


def _settings(request: Request) -> str:
    """What a server might refuse in a request, apart from its text."""
    if not isinstance(request, GenerationRequest):
        return repr(getattr(request, "templated", False))
    kind = type(request.prompt).__name__ + " with tools" * bool(request.tools)
    return repr(replace(request, prompt=kind, seed=0, sample=0, tools=()))
