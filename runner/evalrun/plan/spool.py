"""A run's requests in the order of the plan, however many: sorted stretches go to disk and are merged."""

import heapq
from collections.abc import Iterable, Iterator

from evalrun.core.requests import ConversationRequest, Request
from evalrun.core.spool import Spool
from evalrun.plan import sharding

_MOST_HELD_CHARACTERS = 2**23
# A merge holds one request of each stretch.
_MOST_MERGED = 32
_CHARACTERS_OF_AN_EMPTY_REQUEST = 200

_Entry = tuple[sharding.Order, str, Request]


class RequestSpool:
    """Only the keys of all requests are in memory. It can be read any number of times."""

    def __init__(self, most_held: int = _MOST_HELD_CHARACTERS) -> None:
        self.keys: set[str] = set()
        self.has_turns = False
        self._most_held, self._held_characters = most_held, 0
        self._held: list[_Entry] = []
        self._spool = Spool[tuple[str, Request]]()
        self._stretches: list[range] = []

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, key: str, request: Request) -> None:
        if key in self.keys:
            return
        self.keys.add(key)
        self.has_turns |= isinstance(request, ConversationRequest)
        order = sharding.order(request)
        self._held.append((order, key, request))
        self._held_characters += _CHARACTERS_OF_AN_EMPTY_REQUEST + len(order.text) + len(order.continuation)
        if self._held_characters > self._most_held:
            self._write(sorted(self._held))
            self._held, self._held_characters = [], 0

    def __iter__(self) -> Iterator[tuple[sharding.Order, str, Request]]:
        while len(self._stretches) > _MOST_MERGED:
            merged, self._stretches = self._stretches[:_MOST_MERGED], self._stretches[_MOST_MERGED:]
            self._write(heapq.merge(*map(self._read, merged)))
        self._held.sort()
        return heapq.merge(self._held, *map(self._read, self._stretches))

    def values(self) -> Iterator[Request]:
        return (request for _, _, request in self)

    def _write(self, entries: Iterable[_Entry]) -> None:
        start = len(self._spool)
        for _, key, request in entries:
            self._spool.add((key, request))
        self._stretches.append(range(start, len(self._spool)))

    def _read(self, stretch: range) -> Iterator[_Entry]:
        for number in stretch:
            key, request = self._spool[number]
            yield sharding.order(request), key, request
