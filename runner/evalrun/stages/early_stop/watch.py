"""Following a run's responses from inside one of its shards, until a gate has surely failed.

Only whole rounds count, in their order: replies that come back first are no random sample. So every shard
reaches the same verdict on the same rows, from its own responses and those that the others have stored.
"""

import logging
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from pebble import ProcessPool

from evalrun.core import parent_process
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Failure, Outcome, Response
from evalrun.plan import early_stop
from evalrun.plan.early_stop import Stop
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.stages.early_stop import partial
from evalrun.stages.early_stop.rounds import GradedRounds
from evalrun.stages.scoring import ledger
from evalrun.stages.scoring.ledger import Ledger
from evalrun.stages.scoring.pool import workers

# The engine needs the other cores.
_MOST_WORKERS = 4
# Rounds whose responses are kept for grading. Later ones are read back from the store.
_ROUNDS_HELD = 3
# The model waits for the grading this long in all, and for this share of its own time.
_PATIENCE_SECONDS, _PATIENCE_SHARE = 10.0, 0.02
# Between two looks for other shards' responses: at least this long, and this many times what a look takes.
_PAUSE_SECONDS, _PAUSE_FACTOR = 1.0, 10


@contextmanager
def watching(execution: Execution, plan: Plan, missing: Set[str], shards: int) -> Iterator["Watch"]:
    """`missing` is what this shard will compute. The stop is written last, once the block has stored it."""
    # A team's metric may lie beside the manifest of a local run.
    sys.path += [
        each
        for each in os.environ.get(parent_process.PATH_VARIABLE, "").split(os.pathsep)
        if each and each not in sys.path
    ]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, workers(_MOST_WORKERS) as pool:
        watch = Watch(execution, plan, missing, shards, Path(folder), pool)
        try:
            watch.start()
            yield watch
        finally:
            watch.close()
    if watch.stop:
        early_stop.write_stop(execution, plan, watch.stop)


log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        execution: Execution,
        plan: Plan,
        missing: Set[str],
        shards: int,
        folder: Path,
        pool: ProcessPool,
    ) -> None:
        self._execution, self._plan, self._folder, self._pool = execution, plan, folder, pool
        self._missing, self._has_peers = missing, shards > 1
        self.stop: Stop | None = None
        self._round = 0
        self._round_of: dict[str, int] = {}
        self._awaited = Counter[int]()
        """Of this shard's requests, by the first round that needs them."""
        self._held: dict[str, Outcome] = {}
        self._failures: dict[str, Failure] = {}
        self._unshared: dict[str, Failure] = {}
        self._changed = threading.Condition()
        self._has_news, self._is_looking, self._is_over = False, True, False
        self._started_at, self._waited = time.monotonic(), 0.0

    def start(self) -> None:
        """What is stored may decide already, and then no model needs to load."""
        threading.Thread(target=self._follow, daemon=True).start()
        with self._changed:
            self._changed.wait_for(self._is_idle)

    def note(self, key: str, outcome: Outcome) -> bool:
        """Whether to stop."""
        with self._changed:
            if (round_ := self._round_of.get(key)) is not None and not self._is_over:
                if isinstance(outcome, Failure):
                    self._failures[key] = self._unshared[key] = outcome
                elif round_ <= self._round + _ROUNDS_HELD:
                    self._held[key] = outcome
                self._awaited[round_] -= 1
                if not self._awaited[round_]:
                    self._let_grade()
        return self.stop is not None

    def close(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _is_idle(self) -> bool:
        return self._is_over or not (self._has_news or self._is_looking)

    def _let_grade(self) -> None:
        self._has_news, now = True, time.monotonic()
        self._changed.notify_all()
        patience = _PATIENCE_SECONDS + _PATIENCE_SHARE * (now - self._started_at) - self._waited
        self._changed.wait_for(self._is_idle, max(0, patience))
        self._waited += time.monotonic() - now

    def _follow(self) -> None:
        try:
            self._judge_rounds(self._read_rows())
        except Exception as error:  # the whole run then gives the verdict, or meets the same error in score
            if not self._is_over:
                log.info("The run cannot stop early: %s", error)
                partial.write_obstacle(self._execution, self._plan, str(error) or repr(error))
        finally:
            self.close()

    def _read_rows(self) -> list[GradedRounds]:
        spec, labels = self._execution.spec, early_stop.watched(self._execution.spec)
        evaluators = [
            GradedRounds(self._execution, self._plan, each, Path(tempfile.mkdtemp(dir=self._folder)))
            for each in spec.evaluators
            if each.label in labels
        ]
        for round_, keys in (item for each in evaluators for item in each.keys.items()):
            for key in keys & self._missing:
                self._round_of[key] = min(round_, self._round_of.get(key, round_))
        self._awaited.update(self._round_of.values())
        return evaluators

    def _judge_rounds(self, evaluators: list[GradedRounds]) -> None:
        for self._round in range(max(max(each.keys) for each in evaluators) + 1):
            keys = {key for each in evaluators for key in each.keys.get(self._round, ())}
            if (stored := self._await(keys)) is None:
                return
            for each in evaluators:
                each.grade(self._round, lambda key: self._response(key, stored), self._pool)
            failed = {number: why for each in evaluators for number, why in each.failures().items()}
            if failed and all(each.can_be_scored for each in evaluators):
                self.stop = Stop(round=self._round, failed=failed)
                return
            with self._changed:
                self._held = {key: each for key, each in self._held.items() if key not in keys}

    def _await(self, keys: Set[str]) -> Ledger | None:
        """Until each key has an outcome, here or in the ledger. None when the shard ends first."""
        pause = _PAUSE_SECONDS
        while not self._is_over:
            self._share_failures()
            with self._changed:
                self._has_news, is_ready = False, not self._awaited[self._round]
                elsewhere = keys - self._held.keys() - self._failures.keys()
            if is_ready:
                began = time.monotonic()
                stored = Ledger(self._execution, self._plan, "model", elsewhere)
                if stored.settles(elsewhere):
                    return stored
                pause = max(_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - began))
            with self._changed:
                self._is_looking = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._has_news or self._is_over, pause)
                self._is_looking = True
        return None

    def _share_failures(self) -> None:
        """The store never holds them, and the other shards would wait for them for ever."""
        with self._changed:
            failures, self._unshared = self._unshared, {}
        if failures and self._has_peers:
            causes = {key: (each.code, each.message) for key, each in failures.items()}
            attempt = ledger.Attempt(
                failures=causes, computed_tokens=0, load_seconds=0, busy_seconds=0, total_seconds=0
            )
            ledger.write_attempt(self._execution, self._plan, "model", attempt)

    def _response(self, key: str, stored: Ledger) -> Response:
        outcome = self._failures.get(key) or self._held.get(key) or stored.response(key)
        if isinstance(outcome, Failure):
            raise InvalidRow(outcome.code, outcome.message)
        return outcome
