"""Tokenises requests in a thread, while the model works on earlier ones."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from evalrun.engines.encoding import Encoder
from evalrun.engines.jobs import Jobs
from evalrun.requests import Request

BATCH = 256
BATCHES_AHEAD = 8


class Intake:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._thread = ThreadPoolExecutor(1, "tokenizer")
        self._batches: deque[Future[Jobs]] = deque()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def room(self) -> int:
        return max(0, BATCHES_AHEAD - len(self._batches)) * BATCH

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        for start in range(0, len(requests), BATCH):
            self._batches.append(self._thread.submit(self._encoder.encode, requests[start : start + BATCH]))

    def take(self) -> Jobs:
        return self._batches.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
