"""From a request to its outcome: which calls to make, and whether a problem is the row's or the run's."""

import asyncio
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from evalrun.engines import stopping
from evalrun.engines.base import EngineConfig
from evalrun.engines.openai import explaining, likelihoods, replies
from evalrun.engines.openai.calling import Caller
from evalrun.engines.openai.dialect import Dialect
from evalrun.engines.openai.problems import TRANSIENT, Kind, Problem
from evalrun.engines.openai.transport import Transport
from evalrun.errors import EvalrunError, InvalidInput
from evalrun.requests import (
    Failure,
    Generated,
    GenerationRequest,
    LikelihoodRequest,
    Outcome,
    Request,
    RollingRequest,
)

log = logging.getLogger(__name__)

PLAIN_PROMPT = "Say hello."
EMPTY_PROMPT = Failure("empty_prompt", "the prompt is empty")
EMPTY_CONTINUATION = Failure("empty_continuation", "a choice or answer is empty: there is nothing to score")
EMPTY_TEXT = Failure("empty_text", "the text is empty: there is nothing to score")


class Asker:
    def __init__(self, config: EngineConfig) -> None:
        endpoint = config.model.endpoint
        if endpoint is None:
            raise InvalidInput("Engine openai needs model.endpoint.")
        self.caller = Caller(endpoint, Transport(endpoint, config.api_key), Dialect(config.model))
        self.computed_tokens = 0
        self._config = config
        self._thinks = False
        self._warned_of_first_token = False
        self._diagnosing = asyncio.Lock()

    async def ask(self, request: Request) -> Outcome:
        try:
            return self._within_window(await self._answer(request))
        except Problem as problem:
            if problem.kind is Kind.FILTERED and isinstance(request, GenerationRequest):
                return Generated("", "refusal")
            if problem.kind in explaining.NEVER_THE_ROW:
                raise self._run_error(problem, request) from None
            retries_unspent = self.caller.is_silence(problem) and self.caller.patience.retries
            if problem.kind in TRANSIENT or not self.caller.answered:
                await self._diagnose(request, problem)
            if retries_unspent:
                return await self.ask(request)
            return explaining.row_failure(problem, request)

    async def _diagnose(self, request: Request, problem: Problem) -> None:
        """Stop the run if the plainest request of this kind fails as well."""
        answered = self.caller.answered
        async with self._diagnosing:
            if self.caller.answered > answered:
                return
            plain = _plainest(request, problem)
            read = self._read_generated if isinstance(plain, GenerationRequest) else self._parse
            try:
                await self.caller.call(plain, read, self.caller.brief_patience())
            except Problem as general:
                raise self._run_error(general, request) from None

    def _run_error(self, problem: Problem, request: Request) -> EvalrunError:
        return explaining.run_error(problem, request, self._config, self.caller.transport.address)

    async def _answer(self, request: Request) -> Outcome:
        if isinstance(request, GenerationRequest):
            return await self._generate(request) if request.prompt else EMPTY_PROMPT
        if isinstance(request, RollingRequest):
            return await self._roll(request)
        return await self._score(request)

    async def _generate(self, request: GenerationRequest) -> Generated:
        """A server would apply stop texts inside thinking too, so it gets them only if none is expected."""
        text = request.prompt if isinstance(request.prompt, str) else None
        opened = text is not None and stopping.opens_thinking(text)
        sent = replace(request, stop=()) if text is None or opened or self._thinks else request
        reply = await self.caller.call(sent, self._read_generated, self.caller.patience)
        if sent.stop and reply.text.lstrip().startswith(stopping.THINK_START):
            self._thinks = True
            return await self._generate(request)
        # The endpoint's own chat template may have opened the tag.
        opened |= text is None and stopping.THINK_END in reply.text
        return _cut(reply, request.stop, opened)

    async def _score(self, request: LikelihoodRequest) -> Outcome:
        if not request.continuation:
            return EMPTY_CONTINUATION
        # As in the other engines, space at the end of the context is scored with the continuation.
        context, whole = request.context.rstrip(), request.context + request.continuation
        echo = await self._echo(request, whole)
        start = likelihoods.start_by_text(echo, whole[len(context) :])
        if start is None and context:
            alone = await self._echo(replace(request, context=context, continuation=""), context)
            start = likelihoods.start_by_context(echo, alone)
        return likelihoods.summed(echo, start or 0)

    async def _roll(self, request: RollingRequest) -> Outcome:
        if not request.text:
            return EMPTY_TEXT
        echo = await self._echo(request, request.text)
        if echo.tokens[0] and request.text.startswith(echo.tokens[0]) and not self._warned_of_first_token:
            self._warned_of_first_token = True
            log.warning("The endpoint adds no BOS token, so perplexity leaves out each text's first token.")
        return likelihoods.summed(echo, 1)

    async def _echo(self, request: LikelihoodRequest | RollingRequest, prompt: str) -> replies.Echo:
        return await self.caller.call(request, partial(self._read_echo, prompt), self.caller.patience)

    def _read_generated(self, body: Any) -> Generated:
        return replies.generated(self._parse(body))

    def _read_echo(self, prompt: str, body: Any) -> replies.Echo:
        if echo := replies.echoed(self._parse(body), prompt):
            return echo
        raise Problem(Kind.NO_ECHO, "its reply has no values for the prompt's tokens")

    def _parse(self, body: Any) -> replies.Reply:
        reply = replies.parse(body)
        if reply.usage:
            self.computed_tokens += reply.usage.computed_tokens
        elif self.caller.endpoint.token_budget:
            raise InvalidInput("The endpoint reports no token counts, so tokenBudget cannot work. Remove it.")
        return reply

    def _within_window(self, outcome: Outcome) -> Outcome:
        window = self._config.window
        if window and not isinstance(outcome, Failure) and outcome.prompt_tokens > window:
            message = f"the prompt has {outcome.prompt_tokens} tokens, and maxModelLen is {window}"
            return Failure("prompt_too_long", message)
        return outcome


def _plainest(request: Request, problem: Problem) -> Request:
    if not isinstance(request, GenerationRequest):
        return RollingRequest(PLAIN_PROMPT)
    prompt = PLAIN_PROMPT if isinstance(request.prompt, str) else [{"role": "user", "content": PLAIN_PROMPT}]
    # A refusal may be of the settings, so they stay; a test of health should be quick.
    max_tokens = min(16, request.max_tokens) if problem.kind in TRANSIENT else request.max_tokens
    return replace(request, prompt=prompt, max_tokens=max_tokens, stop=())


def _cut(reply: Generated, stops: tuple[str, ...], thinking_open: bool) -> Generated:
    # What follows thinking in a field of its own starts with the blank line after the closing tag.
    text = reply.text.lstrip() if reply.reasoning else reply.text
    cut = stopping.cut_at_stop(text, stops, thinking_open)
    return reply if cut is None or reply.finish == "refusal" else replace(reply, text=cut, finish="stop")
