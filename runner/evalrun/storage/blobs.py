"""What the stores of objects in buckets share."""

import logging
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

from evalrun.core import retries, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.storage.backend import Backend, NotFound

Answer = TypeVar("Answer")
_PATIENCE_SECONDS, _PAUSE_SECONDS = 180, 2

log = logging.getLogger(__name__)


class Blobs(Backend):
    _server: str
    _has_answered = False

    @abstractmethod
    def _explained(self, uri: str) -> AbstractContextManager[None]:
        """Turns the client's errors into ours."""

    @abstractmethod
    def download(self, uri: str, path: Path) -> None: ...

    @abstractmethod
    def version(self, uri: str) -> str:
        """The same as in a listing."""

    @contextmanager
    def local_copy(self, uri: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "object" + "".join(Path(uri).suffixes[-2:]))
            self.download(uri, path)
            yield path

    def _call(self, uri: str, request: Callable[[], Answer]) -> Answer:
        """Sits out an outage. Only a person at a terminal is told at once of a server that never answered."""
        deadline = time.monotonic() + _PATIENCE_SECONDS

        def attempt() -> Answer:
            with self._explained(uri):
                return request()

        def pause(error: Unavailable, earlier: int) -> float | None:
            if time.monotonic() > deadline or not (self._has_answered or watchdog.is_watched()):
                return None
            if not earlier and not watchdog.is_watched():
                log.info("Waiting up to %d s for %s. %s", _PATIENCE_SECONDS, self._server, error)
            return _PAUSE_SECONDS

        with watchdog.on(self._server):
            answer = retries.call(attempt, Unavailable, pause)
        self._has_answered = True
        return answer


def split(uri: str) -> tuple[str, str]:
    scheme, _, rest = uri.partition("://")
    bucket, _, name = rest.partition("/")
    if not bucket:
        raise InvalidInput(f"{uri} names no bucket; write {scheme}://bucket/name.")
    return bucket, name


def refusal(uri: str, server: str, status: int, credentials: str) -> EvalrunError:
    """Without the server's own words, which can repeat a signature."""
    if status == 404:
        return NotFound(f"There is no file {uri}.")
    if status in (401, 403):
        return InvalidInput(f"{server} refused access to {uri}. Check {credentials}.", "AccessDenied")
    if 400 <= status < 500 and status not in (408, 429):
        return InvalidInput(f"{server} answered HTTP {status} for {uri}. Check the URI.", "StorageRefused")
    return Unavailable(f"{server} answered HTTP {status} for {uri}.")


def unrenewed(server: str, credentials: str) -> Unavailable:
    """A token lasts about an hour, and the service that renews it has outages of its own."""
    return Unavailable(f"The token for {server} could not be renewed. If that lasts, check {credentials}.")
