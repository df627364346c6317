"""Storing responses as they finish, without making the engine wait."""

import threading
import time
from types import TracebackType
from typing import Self

from evalrun.requests import Response
from evalrun.store.responses import ResponseStore

# What a kill without warning can cost. The first chunks come sooner, so that short runs resume too.
_FIRST_INTERVAL_SECONDS = 1.0
_LONGEST_INTERVAL_SECONDS = 15.0
_GROWTH = 1.25
# While the store is down the engine pauses here, since a kill would lose all that it went on to compute.
_MOST_UNSAVED_SECONDS = 25.0


class ChunkWriter:
    """Writes from a thread of its own. Leaving the `with` block, for any reason, writes the rest."""

    def __init__(self, store: ResponseStore, origin: str) -> None:
        self._store, self._origin = store, origin
        self._waiting: dict[str, tuple[float, Response]] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._write_regularly, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._closing.set()
        self._thread.join()
        self._write()

    def add(self, key: str, response: Response) -> None:
        with self._lock:
            self._waiting[key] = time.monotonic(), response
        while not self._error and self._unsaved_seconds() > _MOST_UNSAVED_SECONDS:
            time.sleep(0.1)
        if self._error:
            raise self._error

    def _unsaved_seconds(self) -> float:
        with self._lock:
            return next((time.monotonic() - since for since, _ in self._waiting.values()), 0.0)

    def _write_regularly(self) -> None:
        interval = _FIRST_INTERVAL_SECONDS
        while not self._closing.wait(interval):
            try:
                if self._write():
                    interval = min(interval * _GROWTH, _LONGEST_INTERVAL_SECONDS)
            except Exception as error:
                self._error = error
                return

    def _write(self) -> bool:
        with self._lock:
            responses = {key: response for key, (_, response) in self._waiting.items()}
        if responses:
            self._store.add(responses, self._origin)
            with self._lock:
                for key in responses:
                    del self._waiting[key]
        return bool(responses)
