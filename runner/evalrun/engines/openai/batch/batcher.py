"""Gathers calls into batches, one of its own at a time, and answers each call from a batch's results."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from evalrun.core import watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, RunFailed, Unavailable
from evalrun.core.hashing import digest
from evalrun.core.warnings import warn
from evalrun.engines.account import HEARTBEAT_SECONDS
from evalrun.engines.openai import token_bounds
from evalrun.engines.openai.batch import api
from evalrun.engines.openai.batch.api import Batch, BatchApi, Results
from evalrun.engines.openai.batch.buyer import QUEUE_IS_FULL, Buyer, Line
from evalrun.engines.openai.batch.orders import Order
from evalrun.engines.openai.errors import KEY_ADVICE, TRANSIENT, CallError, ErrorKind
from evalrun.engines.openai.request_bodies import Call
from evalrun.engines.openai.transport import Transport

QUIET_SECONDS, FIRST_PAUSE_SECONDS = 1.0, 0.5
_MOST_LOST_IN_A_ROW = 3


class Batcher:
    def __init__(
        self,
        calls: BatchApi,
        buyer: Buyer,
        transport: Transport,
        before_buying: Callable[[], Awaitable[None]],
    ) -> None:
        self._api, self._buyer, self._transport, self._before_buying = calls, buyer, transport, before_buying
        self._waiting: dict[str, tuple[Line, asyncio.Future[Any]]] = {}
        self._results: dict[int, Results] = {}
        self._awaited: set[int] = set()
        """Orders whose end this process waited for. An error in any other is old news, and is tried again."""
        self._failed: set[tuple[int, str]] = set()
        self._own: int | None = None
        self._lost = 0
        self._worker: asyncio.Task[None] | None = None

    async def post(self, asked: Call) -> Any:
        route, body = asked.route, asked.body
        call = digest([route, body] if asked.draw is None else [route, body, asked.draw])
        if call not in self._waiting:
            line = Line(route, api.line(call, route, body), token_bounds.most(body, self._buyer.is_capped))
            self._waiting[call] = line, asyncio.get_running_loop().create_future()
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(self._waiting[call][1])

    async def close(self) -> None:
        """A batch that is under way goes on, for the next attempt to find."""
        if self._worker:
            self._worker.cancel()
            await asyncio.gather(self._worker, return_exceptions=True)

    async def _work(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        try:
            while self._waiting:
                waiting = len(self._waiting)
                with watchdog.on(await self._round()):
                    has_news = len(self._waiting) != waiting
                    pause = FIRST_PAUSE_SECONDS if has_news else min(1.5 * pause, HEARTBEAT_SECONDS)
                    await asyncio.sleep(pause)
        except Exception as error:
            await asyncio.sleep(QUIET_SECONDS)  # replies that were paid for are handed over first
            failure = self._run_error(error) if isinstance(error, CallError) else error
            while self._waiting:
                self._waiting.popitem()[1][1].set_exception(failure)

    async def _round(self) -> str:
        """Returns what it waits for."""
        if self._own is None and self._by_order()[None]:
            await self._until_quiet()
            await asyncio.to_thread(self._buyer.book.refresh)
        orders, subject = self._by_order(), "a batch"
        for number in sorted(filter(None, orders)):
            if number not in self._results:
                subject = await self._follow(self._buyer.book.orders[number]) or subject
            if number in self._results:
                self._hand_over(number, orders[number])
        # Those that were handed an error just now come back later, and are bought together.
        if self._own is None and orders[None]:
            if not await self._buyer.queue.has_room():
                return "room in the account's queue of batches"
            await self._before_buying()
            if order := await self._buyer.buy({call: self._waiting[call][0] for call in orders[None]}):
                self._own = order.number
                self._awaited.add(order.number)
        return subject

    async def _until_quiet(self) -> None:
        seen = 0
        while len(self._waiting) > seen:
            seen = len(self._waiting)
            await asyncio.sleep(QUIET_SECONDS)

    def _by_order(self) -> defaultdict[int | None, list[str]]:
        """Under None, the calls that have to be bought."""
        orders = defaultdict[int | None, list[str]](list)
        for call in self._waiting:
            number = self._buyer.book.holders.get(call)
            orders[None if (number, call) in self._failed else number].append(call)
        return orders

    async def _follow(self, order: Order) -> str | None:
        batch = await self._buyer.look_up(order)
        if batch is None or not batch.has_ended:
            self._awaited.add(order.number)
            await self._buyer.keep_claim(order)
            done = batch.request_counts.completed if batch and batch.request_counts else 0
            return f"batch {batch.id} ({done} of {len(order.calls)} requests are done)" if batch else None
        results = Results()
        try:
            await results.load(self._api, batch)
        except CallError as error:
            if error.status != 404 or order.number in self._awaited:
                raise
            warn(f"The output of batch {batch.id} is gone, so its requests are bought again.")
            results = Results()
        else:
            await self._buyer.settle(order, results)
        self._results[order.number] = results
        self._own = None if self._own == order.number else self._own
        if order.number in self._awaited:
            await self._check_ending(order, batch, results)
        return None

    async def _check_ending(self, order: Order, batch: Batch, results: Results) -> None:
        was_withdrawn = order.batch_id == ""
        is_lost = not any(map(results.reply, order.calls))
        self._lost = self._lost + (not was_withdrawn) if is_lost else 0
        if batch.status == "completed":
            self._buyer.queue.took(len(order.calls))
        if QUEUE_IS_FULL in batch.problems and await self._buyer.queue.refused(len(order.calls)):
            self._lost = 0
        elif batch.status == "cancelled":
            self._hand_over(order.number, [call for call in self._waiting if call in results.answered])
            message = f"Batch {batch.id} was cancelled. Its replies are stored; run again to buy the rest."
            raise RunFailed(message, "BatchCancelled")
        elif batch.status == "failed" and batch.id:
            problems = self._transport.shown(batch.problems) or "no reason is given"
            raise RunFailed(f"Batch {batch.id} failed: {problems}. Mend that and run again.", "BatchFailed")
        elif self._lost >= _MOST_LOST_IN_A_ROW:
            raise Unavailable(f"{self._lost} batches in a row gave no reply. Run again later.", "BatchFailed")

    def _hand_over(self, number: int, calls: list[str]) -> None:
        results = self._results[number]
        for call in calls:
            reply = results.reply(call)
            if call not in results.answered:
                self._failed.add((number, call))
                if reply is None or number not in self._awaited:
                    continue
            assert reply
            future = self._waiting.pop(call)[1]
            try:
                future.set_result(self._transport.checked(*reply))
            except CallError as error:
                # There is no rate to lower, so a call that was throttled is just tried again.
                is_throttled = error.kind is ErrorKind.THROTTLED
                future.set_exception(CallError(ErrorKind.BROKEN, error.message) if is_throttled else error)

    def _run_error(self, error: CallError) -> EvalrunError:
        where, said = self._transport.address, f"({error.message})"
        if error.kind in TRANSIENT:
            advice = "Run again: a batch that was bought is picked up."
            return Unavailable(f"{where} is not answering {said}. {advice}", "EndpointUnavailable")
        if error.kind is ErrorKind.NO_QUOTA:
            return RunFailed(f"The account's quota at {where} is used up {said}.", "QuotaExhausted")
        if error.kind is ErrorKind.DENIED:
            advice = KEY_ADVICE.format("batches")
            return InvalidInput(f"{where} refused access {said}. {advice}", "EndpointUnauthorized")
        advice = "Check that it has the batch API and that the key is of the project that bought the batch"
        return InvalidInput(
            f"{where} refused a batch call {said}. {advice}, or remove endpoint.batch.", "BatchRefused"
        )
