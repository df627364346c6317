"""`evalrun-stage share`: the infer stages of several runs in turn, on one engine."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.engines.base import EngineConfig
from evalrun.launch import suites
from evalrun.models.pinning import PinnedModel
from evalrun.plan.execution import Execution, Reporter
from evalrun.stages import failures, infer
from evalrun.stages.engine_host import SharingHost
from evalrun.storage import uris
from evalrun_api import reports
from evalrun_api.booking import Booking

log = logging.getLogger(__name__)


def run(lines: Iterable[str], reporter_for: Callable[[str], Reporter]) -> None:
    """A run's own fault ends only its booking. One that another attempt may mend ends them all."""
    ends: dict[str, reports.BookingEnded] = {}
    host = _Host()
    try:
        for line in lines:
            if not ends:  # on a laptop it has waited for prepare, with no GPU in use
                host.unbilled_since = time.monotonic()
            host.booking = booking = _read(line)
            report = reporter_for(booking.execution_id)
            execution = Execution(booking.run, booking.execution_id)
            ends[booking.execution_id] = end = _take(execution, report, host)
            report(end)
    finally:
        host.stop_downloading()
        host.close()
    # The operator reads only the last lines of a log, and may have been away.
    for execution_id, end in ends.items():
        reporter_for(execution_id)(end)


def _read(line: str) -> Booking:
    try:
        return Booking.model_validate_json(line)
    except ValueError as error:
        message = f"This runner cannot read the spec; is its image older than the operator? {error}"
        raise InvalidInput(message, "InvalidSpec") from error


def _take(execution: Execution, report: Reporter, host: SharingHost) -> reports.BookingEnded:
    try:
        with failures.recorded(execution):
            infer.run(suites.pinned(execution), report, host=host)
    except Unavailable:
        raise
    except EvalrunError as error:
        log.error("%s: %s", execution.run.metadata.name, error)
        failure = reports.Failed(reason=error.reason, message=error.message.encode(errors="replace").decode())
        return reports.BookingEnded(failure=failure, is_invalid_input=isinstance(error, InvalidInput))
    return reports.BookingEnded()


class _Host(SharingHost):
    """Downloads the next run's weights meanwhile, so that at most two checkpoints are needed on disk."""

    booking: Booking

    def __init__(self) -> None:
        super().__init__()
        self._download: subprocess.Popen[bytes] | None = None
        self._downloaded: dict[str, list[Path]] = {}
        """Files of weights, by the identity of their model or adapter."""

    def files(self, pinned: PinnedModel, fetch: Callable[[], EngineConfig]) -> EngineConfig:
        if self._download:
            self._download.wait()
        needed = {each.identity for each in (pinned.weights, pinned.adapter) if each}
        for identity in self._downloaded.keys() - needed:
            for file in self._downloaded.pop(identity):
                file.resolve().unlink(missing_ok=True)  # the hub's cache holds links
                file.unlink(missing_ok=True)
        config = fetch()
        for source, folder in ((pinned.weights, config.weights), (pinned.adapter, config.adapter)):
            if self.booking.owns_downloads and source and uris.scheme(source.uri):
                weights = [name for name in source.files if name.endswith((".safetensors", ".bin"))]
                self._downloaded[source.identity] = [Path(folder, name) for name in weights]
        self._download_upcoming()
        return config

    def stop_downloading(self) -> None:
        if self._download:
            self._download.kill()
            self._download.wait()

    def _download_upcoming(self) -> None:
        """In a process of its own, so that it takes no time from the engine's loop."""
        model = self.booking.upcoming
        if model is None or all(name.startswith("/") for name in (model.name, model.adapter or "/")):
            return
        command = [sys.executable, "-P", "-m", "evalrun.launch.prefetch"]
        self._download = subprocess.Popen(command, stdin=subprocess.PIPE)
        assert self._download.stdin
        with self._download.stdin as pipe:
            pipe.write(self.booking.model_dump_json().encode())
