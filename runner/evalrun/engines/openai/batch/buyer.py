"""Buying a batch once and within the cap, and finding out what became of an order."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping
from typing import NamedTuple

from evalrun.core.hashing import digest
from evalrun.engines.account import Account, Entry, fits
from evalrun.engines.base import BatchRecords
from evalrun.engines.openai.batch import api
from evalrun.engines.openai.batch.api import MOST_LINES, Batch, BatchApi, Results
from evalrun.engines.openai.batch.orders import Order, OrderBook
from evalrun.engines.openai.errors import CallError, ErrorKind
from evalrun_api.summary import TokenUse

log = logging.getLogger(__name__)

# A batch is asked for within the first time after its order. One that is not listed by the second never came.
PROMPTLY_SECONDS, LOST_AFTER_SECONDS = 20, 120.0
QUEUE_IS_FULL = "token_limit_exceeded"


class Line(NamedTuple):
    route: str
    content: bytes
    bound: TokenUse


class Buyer:
    def __init__(self, calls: BatchApi, records: BatchRecords, account: Account | None) -> None:
        self.book = OrderBook(records.orders)
        self.queue = Queue(calls)
        self.is_capped = account is not None and account.lowest_cap is not None
        self._api, self._execution_id, self._account = calls, records.execution_id, account

    async def buy(self, lines: Mapping[str, Line]) -> Order | None:
        """As many of the first as fit. None where the caller should look again at what is needed."""
        holders = {call: self.book.holders.get(call) for call in lines}
        if not (chosen := await self._affordable(lines)):
            return None
        file_id = await self._api.upload(lines[call].content for call in chosen)
        while all(self.book.holders.get(call) == holders[call] for call in chosen):
            order = Order(
                number=self.book.next_number,
                buyer=self._execution_id,
                file_id=file_id,
                calls=chosen,
                most_cost=sum(self._most(lines[call]) for call in chosen),
                placed_at=time.time(),
            )
            if await asyncio.to_thread(self.book.place, order):
                await self._create(order, lines[chosen[0]].route)
                return order
        return None

    async def look_up(self, order: Order) -> Batch | None:
        """None while it may yet appear. One that was never bought has the status failed, and no id."""
        is_overdue = order.age > LOST_AFTER_SECONDS
        if order.batch_id:
            return await self._api.get(order.batch_id)
        if order.batch_id is None and (batch := await self._api.find(order.file_id, order.placed_at)):
            await asyncio.to_thread(self.book.update, order, batch_id=batch.id)
            return batch
        return Batch(id="", status="failed") if is_overdue or order.batch_id == "" else None

    async def keep_claim(self, order: Order) -> None:
        """Tells other pods that this one is still waiting for the batch."""
        if self._account and order.buyer == self._execution_id:
            await asyncio.to_thread(self._account.write, _name(order), self._claim(order))

    async def settle(self, order: Order, results: Results) -> None:
        if self._account and order.buyer == self._execution_id:
            entry = results.counted.model_copy(update={"role": self._account.role})
            if results.uncounted:
                rest = max(0, order.most_cost - self._account.cost(entry))
                entry = entry.model_copy(update={"unconfirmed": rest})
            await asyncio.to_thread(self._account.write, _name(order), entry)

    async def _affordable(self, lines: Mapping[str, Line]) -> list[str]:
        funds = await asyncio.to_thread(self._account.funds) if self._account else None
        chosen, size, cost, first = list[str](), 0, 0.0, next(iter(lines.values()))
        for call, line in lines.items():
            if line.route == first.route:
                size, cost = size + len(line.content), cost + self._most(line)
                is_full = chosen and (len(chosen) == self.queue.most_lines or size > api.MOST_BYTES)
                if is_full or (funds and not fits(cost, funds.free)):
                    break
                chosen.append(call)
        if self._account and funds and not chosen and not fits(cost, sum(funds)):
            raise await asyncio.to_thread(self._account.exhausted, cost)
        return chosen

    async def _create(self, order: Order, route: str) -> None:
        claim = _name(order), self._claim(order)
        is_claimed = not self._account or await asyncio.to_thread(self._account.claim, *claim)
        if not is_claimed or order.age > PROMPTLY_SECONDS:
            await self._withdraw(order)
            await asyncio.sleep(random.uniform(0, 1))  # two pods that claimed at once should not again
            return
        try:
            batch = await self._api.create(order.file_id, route, order.buyer)
        except CallError as error:
            if error.kind is ErrorKind.UNREACHABLE or (300 <= error.status < 500 and error.status != 408):
                await self._withdraw(order)
                # Azure says so at once, and OpenAI in the batch.
                if QUEUE_IS_FULL in error.message and await self.queue.refused(len(order.calls)):
                    return
                raise
            log.info("It is unclear whether a batch was bought (%s). Looking for it.", error.message)
        else:
            log.info("Bought batch %s with %d requests. It can take 24 hours.", batch.id, len(order.calls))
            await asyncio.to_thread(self.book.update, order, batch_id=batch.id)

    async def _withdraw(self, order: Order) -> None:
        await self.settle(order, Results())
        await asyncio.to_thread(self.book.update, order, batch_id="")

    def _most(self, line: Line) -> float:
        prices = self._account.prices[self._account.role] if self._account else None
        return prices.most(line.bound.prompt, line.bound.output, in_batch=True) if prices else 0

    def _claim(self, order: Order) -> Entry:
        return Entry(role=self._account.role if self._account else "", in_batch=True, ceiling=order.most_cost)


def _name(order: Order) -> str:
    return f"batch-{digest([order.number, order.file_id])}"


class Queue:
    """The provider's queue, which holds only so many tokens for all of an organisation's batches together."""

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
