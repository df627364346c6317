"""The way of a call to the endpoint: at once or in a batch, and through the meter where there are prices."""

from functools import partial
from typing import Any

from evalrun.engines.base import EngineConfig
from evalrun.engines.openai import replies, token_bounds
from evalrun.engines.openai.batch.api import BatchApi
from evalrun.engines.openai.batch.batcher import Batcher
from evalrun.engines.openai.batch.buyer import Buyer
from evalrun.engines.openai.errors import CallError, ErrorKind
from evalrun.engines.openai.meter import Meter
from evalrun.engines.openai.request_bodies import Call
from evalrun.engines.openai.transport import Transport
from evalrun_api.model import Endpoint


class Sender:
    def __init__(self, endpoint: Endpoint, config: EngineConfig) -> None:
        self._transport = Transport(endpoint, config.api_key)
        self.address = self._transport.address
        self._meter = Meter(config.account) if config.account else None
        self.batcher = None
        if config.batches:
            calls = BatchApi(endpoint, self._transport)
            buyer = Buyer(calls, config.batches, config.account)
            self.batcher = Batcher(calls, buyer, self._transport, self._release)

    async def post(self, call: Call, seconds: float, in_batch: bool = False) -> Any:
        try:
            if self.batcher and in_batch:
                return await self.batcher.post(call)
            send = partial(self._transport.post, call.route, call.body, seconds, call.headers)
            return await (self._meter.call(call.body, send) if self._meter else send())
        except CallError as error:
            if error.kind is not ErrorKind.OUT_OF_TOKENS:
                raise
            return replies.out_of_tokens(call.route, token_bounds.output_limit(call.body))

    async def close(self) -> None:
        if self.batcher:
            await self.batcher.close()
        await self._transport.close()
        if self._meter:
            await self._meter.close()

    async def _release(self) -> None:
        if self._meter:
            await self._meter.release()
