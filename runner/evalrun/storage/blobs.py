"""What the stores of objects in buckets share."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.storage.backend import Backend, NotFound


class Blobs(Backend):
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
