"""Where episodes' code runs: their tables, their sessions and the threads that wait for them."""

import tempfile
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from evalrun.code import local
from evalrun.core import cpus, extras
from evalrun.core.requests import EpisodeRequest
from evalrun.environments.local import Session, Sessions
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits
from evalrun_api.spec import EvalRunSpec

LIBRARIES = ("pandas", "numpy", "scipy", "sklearn", "statsmodels", "matplotlib")
PRELOADED = ("evalrun.sandbox.libraries",)


def devices(spec: EvalRunSpec) -> set[bool]:
    """For the evaluators that run episodes, whether their code is confined."""
    return {each.code_execution.device != "unconfined" for each in spec.evaluators if each.runs_episodes}


def check(confinements: Collection[bool]) -> None:
    """Raises an EvalrunError where episodes cannot run on this machine."""
    extras.require("analysis", LIBRARIES, "The agent of data_analysis")
    for confined in confinements:
        local.check(confined, ResourceLimits(10, 1024))


class CodeRunner:
    def __init__(self, confinements: Collection[bool], read_table: Callable[[str], bytes]) -> None:
        check(confinements)
        self._read_table = read_table
        self._tables = tempfile.TemporaryDirectory(prefix="evalrun-tables-")
        self._fetching = threading.Lock()
        self._sandboxes = {each: Sessions(each, PRELOADED) for each in confinements}
        self._sessions: dict[str, Session] = {}
        self._is_closing = False
        # More than the cores, since a step may sleep. Waiting for a core costs a step none of its time.
        self._threads = ThreadPoolExecutor(2 + cpus.available(), "step")

    def run(self, key: str, request: EpisodeRequest, code: str) -> "Future[ExecutionResult]":
        return self._threads.submit(self._run, key, request, code)

    def leave(self, key: str) -> None:
        if session := self._sessions.pop(key, None):
            session.close()

    def close(self) -> None:
        self._is_closing = True
        for session in list(self._sessions.values()):
            session.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for key in list(self._sessions):
            self.leave(key)
        for sandbox in self._sandboxes.values():
            sandbox.close()
        self._tables.cleanup()

    def _run(self, key: str, request: EpisodeRequest, code: str) -> ExecutionResult:
        if key not in self._sessions:
            files = {request.file: self._table(request.table)}
            limits = ResourceLimits(request.step_seconds, request.memory_mb)
            self._sessions[key] = self._sandboxes[request.confined].open(files, limits)
        return (
            ExecutionResult("fault", "the run is ending")
            if self._is_closing
            else self._sessions[key].run(code)
        )

    def _table(self, content_hash: str) -> Path:
        path = Path(self._tables.name, content_hash)
        with self._fetching:
            if not path.exists():
                path.write_bytes(self._read_table(content_hash))
        return path
