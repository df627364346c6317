"""Progress reports, few enough for a pod's log."""

import time

from evalrun.execution import Reporter
from evalrun_api.reports import Progress

_INTERVAL_SECONDS = 1.0


class Meter:
    def __init__(self, report: Reporter, total: int, done: int = 0) -> None:
        self._report, self.total, self._done = report, total, done
        self._send()

    def advance(self) -> None:
        self._done += 1
        if self._done == self.total or time.monotonic() - self._sent_at >= _INTERVAL_SECONDS:
            self._send()

    def _send(self) -> None:
        self._sent_at = time.monotonic()
        self._report(Progress(done=self._done, total=self.total))
