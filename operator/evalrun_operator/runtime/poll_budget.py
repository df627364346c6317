"""Keeps the operator's polling within a rate, however many runs are active."""

import random

from evalrun_operator.objects import ObjectKey

REQUESTS_PER_SECOND = 14.0


class PollBudget:
    """Past the rate, every run's pause is stretched by the same factor."""

    def __init__(self) -> None:
        self._rates: dict[ObjectKey, float] = {}
        self._total = 0.0

    def pause(self, key: ObjectKey, wanted_seconds: float, requests: int) -> float:
        """`requests` is what one poll of this run takes."""
        self.forget(key)
        self._rates[key] = requests / wanted_seconds
        self._total += self._rates[key]
        if (stretch := self._total / REQUESTS_PER_SECOND) <= 1:
            return wanted_seconds
        # Runs that were applied together would otherwise all be polled together.
        return wanted_seconds * max(1, stretch * random.uniform(0.5, 1.5))

    def forget(self, key: ObjectKey) -> None:
        self._total -= self._rates.pop(key, 0)
