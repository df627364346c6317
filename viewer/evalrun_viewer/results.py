"""The executions below one URI."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from evalrun.core.errors import InvalidInput
from evalrun.plan.format import PLAN_FILE
from evalrun.results import reader
from evalrun.stages.failures import FAILURE_FILE, FailureRecord
from evalrun.storage import FileInfo, NotFound, Storage, uris
from evalrun_viewer.executions import StoredExecution, StoredResult
from evalrun_viewer.leaderboard import Leaderboard
from evalrun_viewer.plans import StoredPlan
from evalrun_viewer.samples import SampleIndex

_FRESH_SECONDS, _WAIT_SECONDS = 5, 0.25
_INDEXES_KEPT = 8
_TOP = "."
_TELLING_FILES = (reader.SUMMARY_FILE, FAILURE_FILE, PLAN_FILE)
"""The first of these that a folder has tells how its execution stands."""
_UNFINISHED = "It has no result yet: it is running, or was stopped or killed."


class ResultIndex:
    def __init__(self, storage: Storage, root: str) -> None:
        self.storage, self.root = storage, root.rstrip("/") or "/"
        self.samples = lru_cache(_INDEXES_KEPT)(self._samples)
        self.plan = lru_cache(_INDEXES_KEPT)(self._plan)
        self.leaderboard = lru_cache(4)(Leaderboard)
        self._known: dict[FileInfo, StoredExecution | None] = {}
        self._by_id: dict[str, StoredExecution] = {}
        self._lock, self._scanner = threading.Lock(), ThreadPoolExecutor(1, "scan")
        self._started_at = self._scanned_at = time.monotonic()
        self._scanning: Future[None] = self._scanner.submit(self._scan)
        self._scanning.result()

    def executions(self) -> list[StoredExecution]:
        """Newest first. While a large store is listed again, the last listing serves."""
        with suppress(TimeoutError):
            self._refresh().result(self._started_at + _WAIT_SECONDS - time.monotonic())
        return list(self._by_id.values())

    def results(self) -> list[StoredResult]:
        return [each for each in self.executions() if isinstance(each, StoredResult)]

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self._scanned_at

    def execution(self, wanted: str) -> StoredExecution:
        if not isinstance(self._by_id.get(wanted), StoredResult):
            self._refresh().result()
        if not (found := self._by_id.get(wanted)):
            raise NotFound("There is no such result. It may have been deleted.")
        return found

    def result(self, wanted: str) -> StoredResult:
        if not isinstance(found := self.execution(wanted), StoredResult):
            raise NotFound(f"This run has no result. {found.problem}")
        return found

    def holds(self, uri: str) -> bool:
        """A link in a folder, or `..` in an edited summary, could lead elsewhere."""
        if uris.scheme(uri):
            return ".." not in uris.below(self.root, uri).split("/")
        root = os.path.realpath(self.root)
        return os.path.commonpath([root, os.path.realpath(uri)]) == root

    def _refresh(self) -> Future[None]:
        with self._lock:
            if self._scanning.done() and self.age_seconds > _FRESH_SECONDS:
                self._started_at, self._scanning = time.monotonic(), self._scanner.submit(self._scan)
            return self._scanning

    def _scan(self) -> None:
        try:
            # Beside runs/ lie the responses, which may be many.
            files = list(self.storage.walk(uris.join(self.root, "runs"))) or self.storage.walk(self.root)
            entries = _telling(files)
            new = [entry for entry in entries if entry not in self._known]
            with ThreadPoolExecutor(16) as pool:
                known = self._known | dict(zip(new, pool.map(self._load, new), strict=True))
            self._known = {entry: known[entry] for entry in entries}
            found = sorted(filter(None, self._known.values()), key=lambda each: each.ended_at, reverse=True)
            self.leaderboard(
                tuple(each for each in found if isinstance(each, StoredResult))
            ).prepare_first_page()
            self._by_id = {each.id: each for each in found}
        finally:
            self._scanned_at = time.monotonic()

    def _load(self, entry: FileInfo) -> StoredExecution | None:
        if not self.holds(entry.uri):
            return None
        folder, _, file = entry.uri.rpartition("/")
        found_id = _TOP if folder == self.root else uris.below(self.root, folder)
        *_, namespace, name, _ = f"//{folder}".split("/")
        place = found_id, folder, namespace, name
        try:
            if file == reader.SUMMARY_FILE:
                return StoredResult.of(found_id, folder, reader.load(self.storage, entry.uri))
            if file == PLAN_FILE:
                return StoredExecution(*place, "unfinished", problem=_UNFINISHED)
            failure = FailureRecord.model_validate_json(self.storage.read(entry.uri))
        except (InvalidInput, ValueError, TypeError, RecursionError):
            kind = "a summary" if file == reader.SUMMARY_FILE else "a record"
            problem = f"{uris.below(self.root, entry.uri)} is not {kind} that this release can read."
            return StoredExecution(*place, "damaged", problem=problem)
        problem = f"{failure.reason}: {failure.message}"
        return StoredExecution(*place, "failed", failure.model or "", failure.step, failure.at, problem)

    def _samples(self, stored: StoredResult, label: str) -> SampleIndex:
        uri = uris.join(stored.folder, "evaluators", label, "samples.jsonl")
        if not self.holds(uri):
            raise NotFound("These samples lie outside the viewer's URI.")
        samples = reader.lines(self.storage, uri, stored.result, label)
        return SampleIndex(samples, stored.provenance.evaluators[label])

    def _plan(self, stored: StoredResult, label: str) -> StoredPlan:
        return StoredPlan(self.storage, stored, label, self.holds)


def _telling(files: Iterable[FileInfo]) -> list[FileInfo]:
    by_folder: dict[str, dict[int, FileInfo]] = defaultdict(dict)
    for entry in files:
        folder, _, name = entry.uri.rpartition("/")
        if name in _TELLING_FILES:
            by_folder[folder][_TELLING_FILES.index(name)] = entry
    return [found[min(found)] for found in by_folder.values()]
