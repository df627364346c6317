"""Retries. They end in a reply, in the last CallError, or in an error that stops the run."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

from evalrun.core import retries
from evalrun.core.errors import Unavailable
from evalrun.core.requests import Request
from evalrun.engines.openai.errors import TRANSIENT, CallError, ErrorKind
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
_LOADING_SECONDS, SECONDS_A_RETRY = 1800, 20
_LONGEST_PAUSE_SECONDS = 5
_LOADING = re.compile(r"\bloading|starting|warming|initiali[sz]ing|not (yet )?ready", re.IGNORECASE)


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


class RateLimiter:
    """How many requests may be in flight: halved by a rate limit, and grown again by successes."""

    def __init__(self, concurrency: int) -> None:
        self._ceiling = concurrency
        self._limit = float(concurrency)
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._resume_at = 0.0
        self._slowdowns = 0

    @asynccontextmanager
    async def slot(self, urgent: bool) -> AsyncIterator[int]:
        """Wait for a turn. The value is for `slow_down`."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if urgent else len(self._waiting), turn)
        self._admit()
        await turn
        try:
            yield self._slowdowns
        finally:
            self._in_flight -= 1
            self._admit()

    def speed_up(self) -> None:
        """One more slot for each full round of successes."""
        self._limit = min(self._ceiling, self._limit + 1 / self._limit)

    def slow_down(self, slot: int, seconds: float) -> None:
        """Send nothing for a while. Requests that left together count as one signal."""
        if slot == self._slowdowns:
            self._slowdowns += 1
            self._limit = max(1.0, self._limit / 2)
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)
        self._admit_after_pause()

    def _admit_after_pause(self) -> None:
        if (left := self._resume_at - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(left, self._admit_after_pause)
        else:
            self._admit()

    def _admit(self) -> None:
        if time.monotonic() < self._resume_at:
            return
        while self._waiting and self._in_flight < int(self._limit):
            if not (turn := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)


class Outages:
    """Waiting for a server that is down, or still loading its model."""

    def __init__(self, endpoint: Endpoint, address: str) -> None:
        self.ended = 0
        self._endpoint, self._address = endpoint, address

    async def until_up(self, probe: Callable[[], Awaitable[object]]) -> None:
        """Raises the probe's last error if it does not come to work."""
        since, allowed, was_down = time.monotonic(), 0.0, False

        def pause(error: CallError, earlier: int) -> float | None:
            nonlocal allowed, was_down
            was_down = True
            if (seconds := self._patience(error)) > allowed:
                allowed = seconds
                log.info("%s is down (%s). Waiting up to %d s.", self._address, error.message, allowed)
            is_over = earlier >= BRIEF_RETRIES and time.monotonic() - since >= allowed
            if error.kind not in TRANSIENT or is_over:
                return None
            return min(_LONGEST_PAUSE_SECONDS, delay(min(earlier, 16)))

        await retries.call_async(probe, CallError, pause, asyncio.sleep)
        self.ended += was_down

    def _patience(self, error: CallError) -> float:
        is_loading = error.status == 503 and _LOADING.search(error.message)
        if not error.may_be_an_outage:
            return 0
        if self._endpoint.wait_seconds is not None:
            return self._endpoint.wait_seconds
        return _LOADING_SECONDS if is_loading else SECONDS_A_RETRY * self._endpoint.max_retries
