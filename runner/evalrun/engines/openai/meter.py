"""Counts what each call costs, and lets none start that could pass the cap."""

import asyncio
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.engines.account import HEARTBEAT_SECONDS, Account, Entry, Funds, fits
from evalrun.engines.openai import token_bounds
from evalrun.engines.openai.errors import CallError, ErrorKind
from evalrun.engines.openai.replies import Usage
from evalrun_api.summary import TokenUse

T = TypeVar("T")
_SAVE_SECONDS = 1
# A pod claims a little ahead, so that few calls wait for the storage. If it is killed, the claim stays.
_MOST_AHEAD, _SHARE_OF_FREE = 0.02, 0.125


class Meter:
    def __init__(self, account: Account) -> None:
        self._account, self._prices, self._name = account, account.prices[account.role], uuid.uuid4().hex
        self._counted, self._unconfirmed, self._ceiling = Entry(role=account.role), 0.0, 0.0
        self._in_flight: dict[object, float] = {}
        self._hidden_tokens = 0
        """What the server has been seen to add to a prompt beyond the bound."""
        self._claiming, self._settled = asyncio.Lock(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1)  # one, so that writes keep their order
        self._saver: asyncio.Task[None] | None = None

    async def call(self, body: dict[str, Any], send: Callable[[], Awaitable[Any]]) -> Any:
        bound, call = token_bounds.most(body, self._account.lowest_cap is not None), object()
        self._saver = self._saver or asyncio.create_task(self._save_regularly())
        async with self._claiming:
            while not await self._has_room(most := self._most(bound)):
                await self._wait_for_funds(most)
            self._in_flight[call] = most
        charged, uncounted = None, 0.0
        try:
            reply = await send()
            charged = token_bounds.charged(reply)
            return reply
        except CallError as error:
            if charged := token_bounds.charged(error.body):
                raise
            # A call that timed out or broke off may have been answered, and charged.
            charged = Usage() if error.status >= 300 or error.kind is ErrorKind.UNREACHABLE else None
            if error.kind is ErrorKind.OUT_OF_TOKENS:
                charged = Usage(completion_tokens=bound.output)
                uncounted = self._most(TokenUse(prompt=bound.prompt))
            raise
        except InvalidInput:  # it was never sent
            charged = Usage()
            raise
        finally:
            self._unconfirmed += uncounted
            self._settle(call, bound, charged)

    async def release(self) -> None:
        """Gives back what was claimed ahead."""
        async with self._claiming:
            if self._saver:
                await self._lower_ceiling()

    async def close(self) -> None:
        if self._saver:
            self._saver.cancel()
            await self._stored(self._account.write, self._name, self._entry(None))
        self._thread.shutdown()

    def _most(self, bound: TokenUse) -> float:
        return self._prices.most(bound.prompt + self._hidden_tokens, bound.output)

    def _settle(self, call: object, bound: TokenUse, charged: Usage | None) -> None:
        most = self._in_flight.pop(call)
        if charged is None:
            self._unconfirmed += most
        else:
            self._counted = token_bounds.added(self._counted, charged)
            self._hidden_tokens = max(self._hidden_tokens, (charged.prompt_tokens or 0) - bound.prompt)
        self._settled.set()

    def _committed(self) -> float:
        return self._account.cost(self._counted) + self._unconfirmed + sum(self._in_flight.values())

    async def _has_room(self, most: float) -> bool:
        cap = self._account.lowest_cap
        if cap is None or fits(self._committed() + most, self._ceiling):
            return True
        free, needed = (await self._funds()).free, self._committed() + most
        if not fits(needed, free):
            return False
        ahead = min(_MOST_AHEAD * cap, _SHARE_OF_FREE * max(0, free - needed) / self._account.shards)
        self._ceiling = needed + ahead
        if await self._stored(self._account.claim, self._name, self._entry(self._ceiling)):
            return True
        await self._lower_ceiling()
        return False

    async def _wait_for_funds(self, most: float) -> None:
        """Calls in flight, here or in other pods, mostly cost far less than they might."""
        if self._in_flight:
            self._settled.clear()
            await self._settled.wait()
            return
        await self._lower_ceiling()
        if not fits(self._committed() + most, sum(await self._funds())):
            raise await self._stored(self._account.exhausted, most)
        await asyncio.sleep(random.uniform(0.05, 0.5))

    async def _lower_ceiling(self) -> None:
        self._ceiling = self._committed()
        await self._stored(self._account.write, self._name, self._entry(self._ceiling))

    async def _funds(self) -> Funds:
        return await self._stored(self._account.funds, self._name)

    async def _save_regularly(self) -> None:
        saved, saved_at = None, 0.0
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            entry = self._entry(max(self._ceiling, self._committed()))
            if entry != saved or time.monotonic() - saved_at > HEARTBEAT_SECONDS:
                with suppress(EvalrunError):  # the next claim, or closing, reports it
                    await self._stored(self._account.write, self._name, entry)
                    saved, saved_at = entry, time.monotonic()

    def _entry(self, ceiling: float | None) -> Entry:
        return self._counted.model_copy(update={"unconfirmed": self._unconfirmed, "ceiling": ceiling})

    async def _stored(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
