"""A queue of runs to reconcile: each run in one worker at a time, with retries that delay no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from evalrun_operator.runs import RunKey

Handler = Callable[[RunKey], Awaitable[float | None]]

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class WorkQueue:
    def __init__(self, handler: Handler) -> None:
        """`handler` returns the seconds after which it wants the run again, or None."""
        self._handler = handler
        self._queue: asyncio.Queue[RunKey] = asyncio.Queue()
        self._wanted: set[RunKey] = set()
        self._busy: set[RunKey] = set()
        self._timers: dict[RunKey, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[RunKey, float] = {}

    def add(self, key: RunKey) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted and key not in self._busy:
            self._queue.put_nowait(key)
        self._wanted.add(key)

    async def work(self) -> None:
        while True:
            key = await self._queue.get()
            self._wanted.remove(key)
            self._busy.add(key)
            delay = await self._handle(key)
            self._busy.remove(key)
            if key in self._wanted:
                self._queue.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)

    async def _handle(self, key: RunKey) -> float | None:
        delay = self._retry_seconds.pop(key, FIRST_RETRY_SECONDS)
        try:
            return await self._handler(key)
        except Exception:
            log.exception("%s/%s: trying again in %g s", *key, delay)
            self._retry_seconds[key] = min(2 * delay, LONGEST_RETRY_SECONDS)
            return delay
