"""Scoring rows on every core, in order, with a time limit for each.

A checker can hang inside C code, where no exception reaches it. So a worker arms the kernel's CPU
timer, which ends the process. CPU time also makes the limit independent of the machine's load.
"""

import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import cast

from pebble import ProcessExpired, ProcessPool

from evalrun import cpus
from evalrun.errors import InvalidRow
from evalrun.metrics.base import Evidence
from evalrun.scoring.samples import RowScorer, Scored
from evalrun_api.evaluator import Evaluator

CPU_SECONDS_PER_REPLY = 10
# Within a batch a slow row is given up sooner; the rows are then scored one by one.
_CPU_SECONDS_IN_A_BATCH = 3
# For a team's metric that waits rather than computes.
_WALL_SECONDS = 600
_LARGEST_BATCH = 256

_Task = tuple[list[Evidence], "Future[list[Scored]]"]


class ScoringPool:
    def __init__(
        self, pool: ProcessPool, evaluator: Evaluator, metric_names: Sequence[str], rows: int
    ) -> None:
        self._pool, self._evaluator, self._names = pool, evaluator, metric_names
        self._scorer = RowScorer(evaluator, metric_names)
        self._graders = [metric.grader for metric in self._scorer.metrics if metric.grader]
        self._workers = cpus.available()
        largest = 4 if evaluator.eval_type == "code" else _LARGEST_BATCH
        self._batch_rows = max(1, min(largest, rows // (4 * self._workers)))

    def score(self, evidences: Iterable[Evidence]) -> Iterator[tuple[Evidence, Scored]]:
        waiting, running = iter(evidences), deque[_Task]()
        while batch := list(islice(waiting, self._batch_rows)):
            running.append(self._start(batch, alone=False))
            # Deep enough that one slow batch does not leave the other workers idle.
            if len(running) * self._batch_rows > 8 * _LARGEST_BATCH * self._workers:
                yield from self._finish(*running.popleft())
        for task in running:
            yield from self._finish(*task)

    def _start(self, batch: list[Evidence], alone: bool) -> _Task:
        waits = sum(
            grader.wall_seconds(evidence.row, self._evaluator) * len(evidence.replies)
            for evidence in batch
            for grader in self._graders
            if not evidence.row.error
        )
        arguments = [self._evaluator, self._names, batch, alone]
        future = self._pool.schedule(_score_batch, arguments, timeout=_WALL_SECONDS + waits)
        return batch, cast("Future[list[Scored]]", future)

    def _finish(
        self, batch: list[Evidence], future: "Future[list[Scored]]"
    ) -> Iterable[tuple[Evidence, Scored]]:
        try:
            return zip(batch, future.result(), strict=True)
        except (ProcessExpired, TimeoutError):
            tasks = [self._start([evidence], alone=True) for evidence in batch]
            return [(evidence, self._finish_alone(evidence, alone)) for [evidence], alone in tasks]

    def _finish_alone(self, evidence: Evidence, future: "Future[list[Scored]]") -> Scored:
        try:
            return future.result()[0]
        except (ProcessExpired, TimeoutError) as error:
            if isinstance(error, ProcessExpired) and error.exitcode != -signal.SIGPROF:
                cause = InvalidRow("score_crashed", f"scoring ended its process with code {error.exitcode}")
            else:
                cause = InvalidRow("timeout", "scoring did not end within its time limit")
            evidence.row.refuse(cause)
            return self._scorer.score(evidence)


def _score_batch(
    evaluator: Evaluator, names: Sequence[str], batch: list[Evidence], alone: bool
) -> list[Scored]:
    scorer = RowScorer(evaluator, names)
    for metric in scorer.metrics if alone else ():
        if metric.grader:
            metric.grader.warm_up()
    seconds = CPU_SECONDS_PER_REPLY if alone else _CPU_SECONDS_IN_A_BATCH
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    scored = []
    try:
        for evidence in batch:
            signal.setitimer(signal.ITIMER_PROF, seconds * max(1, len(evidence.replies)))
            scored.append(scorer.score(evidence))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return scored
