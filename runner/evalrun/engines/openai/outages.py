"""Waiting for a server that is down, or still loading its model."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable

from evalrun.core import retries
from evalrun.engines.openai import retry
from evalrun.engines.openai.errors import TRANSIENT, CallError
from evalrun_api.model import Endpoint

log = logging.getLogger(__name__)

LOADING_SECONDS, SECONDS_A_RETRY = 1800, 20
_LONGEST_PAUSE_SECONDS = 5
_LOADING = re.compile(r"\bloading|starting|warming|initiali[sz]ing|not (yet )?ready", re.IGNORECASE)


class Outages:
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
            is_over = earlier >= retry.BRIEF_RETRIES and time.monotonic() - since >= allowed
            if error.kind not in TRANSIENT or is_over:
                return None
            return min(_LONGEST_PAUSE_SECONDS, retry.delay(min(earlier, 16)))

        await retries.call_async(probe, CallError, pause, asyncio.sleep)
        self.ended += was_down

    def _patience(self, error: CallError) -> float:
        is_loading = error.status == 503 and _LOADING.search(error.message)
        if not error.may_be_an_outage:
            return 0
        if self._endpoint.wait_seconds is not None:
            return self._endpoint.wait_seconds
        return LOADING_SECONDS if is_loading else SECONDS_A_RETRY * self._endpoint.max_retries
