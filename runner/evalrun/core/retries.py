"""Calling again after an error. Each caller's `pause` says when, and for how long."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)
Pause = Callable[[E, int], float | None]
"""Gets the error and the number of errors before it. Gives the seconds to wait, or None to raise it."""


def call(attempt: Callable[[], T], errors: type[E] | tuple[type[E], ...], pause: Pause[E]) -> T:
    earlier = 0
    while True:
        try:
            return attempt()
        except errors as error:
            if (seconds := pause(error, earlier)) is None:
                raise
        time.sleep(seconds)
        earlier += 1


async def call_async(
    attempt: Callable[[], Awaitable[T]],
    errors: type[E],
    pause: Pause[E],
    sleep: Callable[[float], Awaitable[None]],
) -> T:
    earlier = 0
    while True:
        try:
            return await attempt()
        except errors as error:
            if (seconds := pause(error, earlier)) is None:
                raise
        await sleep(seconds)
        earlier += 1


def after(pauses: Sequence[float]) -> Pause[Exception]:
    """One more attempt after each of these."""
    return lambda _, earlier: pauses[earlier] if earlier < len(pauses) else None


def backoff(earlier: int, first: float, longest: float) -> float:
    """Seconds that double each time, with jitter so that callers who failed together part."""
    return min(longest, first * 2.0**earlier) * random.uniform(0.5, 1)
