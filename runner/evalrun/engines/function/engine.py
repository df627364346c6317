"""Calls the function from several threads. What it returns to be awaited runs on one event loop."""

import asyncio
import copy
import inspect
import json
import os
import queue
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from typing import Any

from evalrun.core import images
from evalrun.core.requests import Failure, Generated, GenerationRequest, Outcome, Request
from evalrun.engines.base import EngineConfig
from evalrun.engines.stop_texts import cut_at_stop

_STEP_SECONDS = 0.1
_ERROR = "function_error"


class FunctionEngine:
    def __init__(self, function: Callable[..., Any], concurrency: int, config: EngineConfig) -> None:
        self.computed_tokens, self.version = 0, ""
        self._function, self._concurrency, self._config = function, concurrency, config
        self._threads = ThreadPoolExecutor(concurrency, "evalrun-function")
        self._finished: queue.SimpleQueue[tuple[str, Future[Outcome]]] = queue.SimpleQueue()
        self._awaited: set[Future[Any]] = set()
        self._loop, self._pending = _event_loop(os.getpid()), 0

    def room(self) -> int:
        return max(0, 2 * self._concurrency - self._pending)

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        for key, request in requests:
            self._start(key, request)

    def step(self) -> list[tuple[str, Outcome]]:
        done = []
        with suppress(queue.Empty):
            done.append(self._finished.get(timeout=_STEP_SECONDS))
            while True:
                done.append(self._finished.get_nowait())
        self._pending -= len(done)
        return [(key, call.result()) for key, call in done]

    def close(self) -> None:
        """After an interrupt, a plain function's calls run to their end. Nothing waits for them."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for call in list(self._awaited):
            call.cancel()

    def _start(self, key: str, request: Request) -> None:
        self._pending += 1
        call = self._threads.submit(copy_context().run, self._respond, request)
        call.add_done_callback(lambda done: self._finished.put((key, done)))

    def _respond(self, request: Request) -> Outcome:
        assert isinstance(request, GenerationRequest)
        prompt, read_image = copy.deepcopy(request.prompt), self._config.read_image
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        messages = images.inlined(messages, read_image) if read_image else messages
        options = {"tools": copy.deepcopy(list(request.tools))} if request.tools else {}
        try:
            reply = self._function(messages, **options)
            return _generated(self._wait_for(reply) if inspect.isawaitable(reply) else reply, request)
        except BaseException as error:  # in this thread even a SystemExit is about one row
            return _failure(error)

    def _wait_for(self, reply: Awaitable[Any]) -> Any:
        self._awaited.add(call := asyncio.run_coroutine_threadsafe(_settled(reply), self._loop))
        try:
            value, error = call.result()
        finally:
            self._awaited.discard(call)
        if error:
            raise error
        return value


async def _settled(reply: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A SystemExit that left the task would stop the loop."""
    try:
        return await reply, None
    except BaseException as error:
        return None, error


@cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Not the caller's, which waits for the result. It lasts, since clients and locks keep to one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalrun-loop", daemon=True).start()
    return loop


def _generated(reply: Any, request: GenerationRequest) -> Outcome:
    is_message = isinstance(reply, Mapping) and ("content" in reply or "tool_calls" in reply)
    calls = tuple(json.loads(json.dumps(reply.get("tool_calls") or []))) if is_message else ()
    text = (reply.get("content") or "") if is_message else reply
    if not isinstance(text, str):
        return Failure(_ERROR, f"the function returned {reply!r:.80}, not a text")
    cut = cut_at_stop(text, request.stop)
    return Generated(text if cut is None else cut, tool_calls=calls)


def _failure(error: BaseException) -> Failure:
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if last.filename == __file__ else f" (in {last.name}, line {last.lineno})"
    return Failure(_ERROR, f"the function raised {type(error).__name__}: {error!s:.500}{place}")
