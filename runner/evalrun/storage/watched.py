"""A storage that can tell later whether anything that was read through it has changed."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from evalrun.core.errors import EvalrunError
from evalrun.storage import FileInfo, Storage, uris


class WatchedStorage(Storage):
    """Notes the version of all that is read, before it is read."""

    def __init__(self, inner: Storage) -> None:
        vars(self).update(vars(inner))
        self._inner = inner
        self.versions: dict[str, object] = {}

    def exists(self, uri: str) -> bool:
        return super().exists(self.noted(uri))

    def walk(self, folder: str) -> Iterator[FileInfo]:
        return super().walk(self.noted(folder))

    def local_copy(self, uri: str) -> AbstractContextManager[Path]:
        return super().local_copy(self.noted(uri))

    def read(self, uri: str, length: int | None = None) -> bytes:
        return super().read(self.noted(uri), length)

    def noted(self, uri: str) -> str:
        """Also for what a library reads by itself."""
        if uri not in self.versions:
            self.versions[uri] = version(self._inner, uri)
        return uri


def version(storage: Storage, uri: str) -> object:
    match uris.scheme(uri):
        case "hf":
            with suppress(EvalrunError):
                return storage.hub.commit(uri)
            return None  # while the hub is out of reach, its cache is all that anyone can read
        case "" if storage.exists(uri):
            with suppress(OSError), open(uri, "rb") as file:  # its times may count only whole seconds
                return hashlib.file_digest(file, "sha256").digest()
        case "s3" | "gs" | "az" if storage.exists(uri):
            return storage.blobs(uri).version(uri)
        case "" | "s3" | "gs" | "az":
            return sorted((each.uri, each.version) for each in storage.walk(uri))
    return object()  # a web server tells no version, so it is read each time
