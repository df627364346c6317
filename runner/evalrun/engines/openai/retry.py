"""Retries. They end in a reply, in the last CallError, or in an error that stops the run."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

from evalrun.core import retries
from evalrun.core.errors import Unavailable
from evalrun.core.requests import Request
from evalrun.engines.openai.errors import TRANSIENT, CallError, ErrorKind
from evalrun.engines.openai.rate_limit import RateLimiter
from evalrun.engines.openai.request_bodies import BodyBuilder, Call
from evalrun.engines.openai.sender import Sender
from evalrun_api.model import Endpoint

T = TypeVar("T")
Reader = Callable[[Any, Call], T]
"""Gets a reply's JSON, and the call that it answers."""
log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 900
# Rate limits are counted by the minute, so two minutes with no answer at all is no passing limit.
THROTTLED_SECONDS = 120
MOST_THROTTLES = 100
BRIEF_RETRIES = 3


@dataclass(frozen=True)
class RetryPolicy:
    retries: int
    seconds: float
    is_probe: bool = False
    """A probe goes ahead of the queue, and never into a batch. It holds no user's text, so only its
    refusals adapt later calls."""


class Retrier:
    def __init__(self, endpoint: Endpoint, sender: Sender, bodies: BodyBuilder) -> None:
        self.endpoint = endpoint
        self.sender = sender
        self.bodies = bodies
        self.answered = 0
        self.backing_off = 0
        self.policy = RetryPolicy(endpoint.max_retries, endpoint.timeout_seconds)
        self._limiter = RateLimiter(endpoint.concurrency)
        self._throttled_since: float | None = None
        self._warned = False

    def probe_policy(self, is_quick: bool) -> RetryPolicy:
        """For finding out whether the endpoint is up, or what it accepts, which may take minutes."""
        return RetryPolicy(
            0, min(self.policy.seconds, 60) if is_quick else self.policy.seconds, is_probe=True
        )

    async def call(self, request: Request, read: Reader[T], policy: RetryPolicy) -> T:
        attempt = partial(self._attempt, request, read, policy, count())
        return await retries.call_async(attempt, CallError, partial(self._pause, policy), self._back_off)

    def _pause(self, policy: RetryPolicy, error: CallError, earlier: int) -> float | None:
        is_futile = error.kind is ErrorKind.THROTTLED or (self.is_silence(error) and not policy.is_probe)
        if error.kind not in TRANSIENT or is_futile or earlier >= policy.retries:
            return None
        return self._delay(error, earlier)

    def is_silence(self, error: CallError) -> bool:
        """Nothing has ever come back: better to test the endpoint now than to spend the retries."""
        return error.kind in (ErrorKind.UNREACHABLE, ErrorKind.TIMEOUT) and not self.answered

    async def _attempt(
        self, request: Request, read: Reader[T], policy: RetryPolicy, throttles: Iterator[int]
    ) -> T:
        if self.sender.batcher and not policy.is_probe:
            call = self.bodies.build(request)
            result = read(await self.sender.post(call, policy.seconds, in_batch=True), call)
            self.answered += 1
            return result
        while True:  # a request that is adapted or throttled is sent again without spending a retry
            async with self._limiter.slot(policy.is_probe) as slot:
                call = self.bodies.build(request)
                try:
                    result = read(await self.sender.post(call, policy.seconds), call)
                except CallError as error:
                    if policy.is_probe and self.bodies.adapt(request, call, error):
                        continue
                    if error.kind is ErrorKind.THROTTLED and (throttled := next(throttles)) < MOST_THROTTLES:
                        self._slow_down(error, slot, throttled)
                        continue
                    raise
                self.answered += 1
                self._throttled_since = None
                self._limiter.speed_up()
                return result

    def _slow_down(self, error: CallError, slot: int, throttled: int) -> None:
        now = time.monotonic()
        self._throttled_since = self._throttled_since or now
        if now - self._throttled_since > THROTTLED_SECONDS and throttled >= BRIEF_RETRIES:
            raise self._rate_limited(f"has answered nothing else for {THROTTLED_SECONDS} s", error)
        if not self._warned:
            self._warned = True
            log.info("%s limits the rate of requests; slowing down.", self.sender.address)
        self._limiter.slow_down(slot, self._delay(error, throttled))

    async def _back_off(self, seconds: float) -> None:
        self.backing_off += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self.backing_off -= 1

    def _delay(self, error: CallError, earlier: int) -> float:
        if not error.retry_after:
            return delay(earlier)
        if error.retry_after > LONGEST_RETRY_AFTER_SECONDS:
            raise self._rate_limited(f"asks for a wait of {error.retry_after:.0f} s", error)
        return error.retry_after

    def _rate_limited(self, what: str, error: CallError) -> Unavailable:
        return Unavailable(
            f"{self.sender.address} is turning requests away, and {what} ({error.message}). "
            "Run again later, or raise the account's limit.",
            "RateLimited",
        )


def delay(earlier: int) -> float:
    return retries.backoff(earlier, FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS)
