"""The provider's queue, which holds only so many tokens for all of an organisation's batches together."""

import logging

from evalrun.engines.openai.batch.api import MOST_LINES, BatchApi

log = logging.getLogger(__name__)

QUEUE_IS_FULL = "token_limit_exceeded"


class Queue:
    def __init__(self, api: BatchApi) -> None:
        self.most_lines = MOST_LINES
        self._api = api
        self._ahead: set[str] = set()

    async def refused(self, lines: int) -> bool:
        """Whether another try can succeed."""
        self._ahead = await self._api.running()
        if self._ahead:
            log.info(
                "The account's queue is full. Waiting for one of its %d batches to end.", len(self._ahead)
            )
        elif lines > 1:
            self.most_lines = lines // 2
            log.info("%d requests are too many for the account's queue. Trying half of them.", lines)
        return bool(self._ahead) or lines > 1

    def took(self, lines: int) -> None:
        """What filled the queue may have been another project's batches, which are not listed."""
        self.most_lines = min(MOST_LINES, max(self.most_lines, 2 * lines))

    async def has_room(self) -> bool:
        if self._ahead and not self._ahead <= await self._api.running():
            self._ahead = set()
        return not self._ahead
