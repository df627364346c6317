"""Scoring rows on every core, in order, with a time limit for each.

A checker can hang inside C code, where no exception reaches it. So a worker arms the kernel's CPU
timer, which ends the process. CPU time also makes the limit independent of the machine's load.

Batches and their samples pass through files, so a row's texts are in memory only while it is scored.
"""

import copyreg
import io
import os
import pickle
import shutil
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import count
from multiprocessing import get_context
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, cast

from pebble import CONSTS, ProcessExpired, ProcessPool

from evalrun.answers.replies import Reply
from evalrun.core import cpus, parent_process
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Likelihood
from evalrun.evaluators import scorer_for
from evalrun.stages.scoring import blame
from evalrun.stages.scoring.samples import RowScorer, Scored
from evalrun.tasks.protocol import AnsweredRow, Scorer
from evalrun.tasks.rows.row import Row

CPU_SECONDS_PER_REPLY = 10
# Within a batch a slow row is given up sooner; the rows are then scored one by one.
_CPU_SECONDS_IN_A_BATCH = 3
# For a team's metric that waits rather than computes.
_WALL_SECONDS = 600
_LARGEST_BATCH, _LARGEST_BATCH_BYTES = 256, 2**21
# Deep enough that one slow batch does not leave the other workers idle.
_BATCHES_AHEAD = 8

# A pool notices that it was stopped only this often, by default every tenth of a second.
CONSTS.sleep_unit = 0.02


def _by_position(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Pickling a dataclass with slots by its fields' names takes twice as long."""
    values = attrgetter(*(each.name for each in fields(kind)))
    return lambda instance: (kind, values(instance))


_REDUCERS = {kind: _by_position(kind) for kind in (AnsweredRow, Row, Reply, Likelihood)}


@dataclass(frozen=True, slots=True)
class _Batch:
    path: Path
    rows: list[Row]
    """Without their columns and replies."""
    size: int
    future: "Future[list[Scored]]"


@contextmanager
def workers(most: int | None = None, on_first_use: bool = False) -> Iterator[ProcessPool]:
    size = min(cpus.available(), most or cpus.available())
    pool = ProcessPool(
        size, initializer=parent_process.hold, initargs=[os.getpid()], context=get_context("fork")
    )
    try:
        if not on_first_use:  # they start before any response is read, so that they inherit none
            pool.schedule(int)
        yield pool
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()


class ScoringPool:
    def __init__(self, pool: ProcessPool, scorer: Scorer, rows: int) -> None:
        self._pool, self._scorer, self._task = pool, scorer, pickle.dumps(scorer.task)
        self._workers = cpus.available()
        self._batch_rows = max(1, min(scorer.rows_per_batch, rows // (4 * self._workers)))

    def score(self, answered_rows: Iterable[AnsweredRow], samples: IO[bytes]) -> Iterator[tuple[Row, Scored]]:
        """Writes each row's line to `samples`."""
        waiting, running = iter(answered_rows), deque[_Batch]()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            paths = (Path(folder, str(number)) for number in count())
            while batch := self._start(waiting, next(paths), alone=False):
                running.append(batch)
                while self._is_far_ahead(running):
                    yield from self._finish(running.popleft(), samples)
            while running:
                yield from self._finish(running.popleft(), samples)

    def _is_far_ahead(self, running: Sequence[_Batch]) -> bool:
        ahead = _BATCHES_AHEAD * self._workers
        return len(running) * self._batch_rows > ahead * _LARGEST_BATCH or (
            len(running) > 2 * self._workers
            and sum(batch.size for batch in running) > ahead * _LARGEST_BATCH_BYTES
        )

    def _start(
        self, answered_rows: Iterator[AnsweredRow], path: Path, alone: bool, ungradable: Sequence[int] = ()
    ) -> _Batch | None:
        """Takes one batch, if any row is left."""
        rows, seconds = list[Row](), float(_WALL_SECONDS)
        with path.open("wb") as file:
            pickler = pickle.Pickler(file)
            pickler.dispatch_table = copyreg.dispatch_table | _REDUCERS
            for answered in answered_rows:
                pickler.dump(answered)
                rows.append(row := answered.row)
                seconds += 0 if row.error else self._scorer.waiting_seconds(answered)
                row.columns, row.recorded = {}, None
                if len(rows) == self._batch_rows or file.tell() > _LARGEST_BATCH_BYTES:
                    break
            size = file.tell()
        if not rows:
            return None
        arguments = [self._task, path, len(rows), alone, ungradable]
        future = self._pool.schedule(_score_batch, arguments, timeout=seconds)
        return _Batch(path, rows, size, cast("Future[list[Scored]]", future))

    def _finish(self, batch: _Batch, samples: IO[bytes]) -> Iterable[tuple[Row, Scored]]:
        try:
            scored = _collect(batch, samples)
        except (ProcessExpired, TimeoutError):
            singles = [
                self._start(iter([answered]), batch.path.with_name(f"{batch.path.name}-{number}"), alone=True)
                for number, answered in enumerate(_read(batch.path, len(batch.rows)))
            ]
            scored = [self._finish_alone(single, samples) for single in singles if single]
            _remove(batch)
        return zip(batch.rows, scored, strict=True)

    def _finish_alone(self, batch: _Batch, samples: IO[bytes]) -> Scored:
        try:
            return _collect(batch, samples)[0]
        except (ProcessExpired, TimeoutError) as error:
            if isinstance(error, ProcessExpired) and error.exitcode != -signal.SIGPROF:
                cause = InvalidRow("score_crashed", f"scoring ended its process with code {error.exitcode}")
            else:
                cause = InvalidRow("timeout", "scoring did not end within its time limit")
            [answered] = _read(batch.path, 1)
            _remove(batch)
            # Waiting too long, unlike computing too long, is the fault of what was waited for.
            if isinstance(error, ProcessExpired):
                found = blame.culprits(answered, lambda each: self._is_graded(each, batch.path))
                if found and (scored := self._tried(answered, batch.path, samples, found)):
                    return scored
            answered.row.refuse(cause)
            return RowScorer(self._scorer).score(answered, samples)

    def _is_graded(self, answered: AnsweredRow, path: Path) -> bool:
        scored = self._tried(answered, path, io.BytesIO())
        return scored is not None and not scored.error

    def _tried(
        self, answered: AnsweredRow, path: Path, samples: IO[bytes], ungradable: Sequence[int] = ()
    ) -> Scored | None:
        batch = self._start(iter([replace(answered, row=replace(answered.row))]), path, True, ungradable)
        assert batch
        try:
            return _collect(batch, samples)[0]
        except (ProcessExpired, TimeoutError):
            _remove(batch)
            return None


def _collect(batch: _Batch, samples: IO[bytes]) -> list[Scored]:
    scored = batch.future.result()
    with _lines_of(batch.path).open("rb") as lines:
        shutil.copyfileobj(lines, samples)
    _remove(batch)
    return scored


def _remove(batch: _Batch) -> None:
    batch.path.unlink()
    _lines_of(batch.path).unlink(missing_ok=True)


def _lines_of(path: Path) -> Path:
    return path.with_suffix(".jsonl")


def _read(path: Path, rows: int) -> list[AnsweredRow]:
    with path.open("rb") as file:
        unpickler = pickle.Unpickler(file)
        return [unpickler.load() for _ in range(rows)]


def _score_batch(task: bytes, path: Path, rows: int, alone: bool, ungradable: Sequence[int]) -> list[Scored]:
    row_scorer = RowScorer(scorer := scorer_for(pickle.loads(task)))
    scorer.load()
    if alone:
        scorer.warm_up()
    seconds = CPU_SECONDS_PER_REPLY if alone else _CPU_SECONDS_IN_A_BATCH
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    scored = []
    try:
        with _lines_of(path).open("wb") as lines:
            for answered in _read(path, rows):
                signal.setitimer(signal.ITIMER_PROF, seconds * max(1, len(answered.replies)))
                scored.append(row_scorer.score(answered, lines, ungradable))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return scored
