"""Files by URI, wherever they lie. A backend's library is imported only when a URI needs it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.storage import uris
from evalrun.storage.backend import Backend, FileInfo, NotFound
from evalrun.storage.blobs import Blobs
from evalrun.storage.folder import Folder
from evalrun_api import spec

if TYPE_CHECKING:
    from evalrun.storage.hub import Hub
    from evalrun.storage.s3 import S3

__all__ = ["FileInfo", "NotFound", "Storage"]


class Storage:
    def __init__(self, settings: spec.Storage | None = None, hub_token: str | None = None) -> None:
        self._settings = settings or spec.Storage()
        self._hub_token = hub_token
        self._blobs: dict[str, Blobs] = {}

    def __reduce__(self) -> tuple[type, tuple[spec.Storage, str | None]]:
        """Another process makes its own clients."""
        return Storage, (self._settings, self._hub_token)

    @cached_property
    def s3(self) -> "S3":
        from evalrun.storage.s3 import S3

        return S3(self._settings)

    @cached_property
    def hub(self) -> "Hub":
        from evalrun.storage.hub import Hub

        return Hub(self._hub_token)

    def blobs(self, uri: str) -> Blobs:
        """The backend of a URI in a bucket."""
        if (scheme := uris.scheme(uri)) == "s3":
            return self.s3
        if scheme not in self._blobs:
            self._blobs[scheme] = _gcs() if scheme == "gs" else _azure()
        return self._blobs[scheme]

    def exists(self, uri: str) -> bool:
        return self._backend(uri).exists(uri)

    def walk(self, folder: str) -> Iterator[FileInfo]:
        return self._backend(folder).walk(folder)

    def local_copy(self, uri: str) -> AbstractContextManager[Path]:
        return self._backend(uri).local_copy(uri)

    def read(self, uri: str, length: int | None = None) -> bytes:
        return self._backend(uri).read(uri, length)

    def write(self, uri: str, content: bytes | Path) -> None:
        self._backend(uri).write(uri, content)

    def write_once(self, uri: str, content: bytes) -> bytes:
        return self._backend(uri).write_once(uri, content)

    def delete(self, uri: str) -> None:
        self._backend(uri).delete(uri)

    def find(self, uri: str) -> list[str]:
        """The files that one file's URI, a folder or a glob stands for, sorted by name."""
        if self.exists(uri):
            return [uri]
        folder, pattern = uris.split_glob(uri)
        found = sorted(
            entry.uri
            for entry in self.walk(folder)
            if not _is_hidden(uris.below(folder, entry.uri)) and (not pattern or pattern.fullmatch(entry.uri))
        )
        if not found:
            raise NotFound(f"Nothing is at {uri}: no such file, and no file below it.", "DatasetNotFound")
        return found

    def _backend(self, uri: str) -> Backend:
        match uris.scheme(uri):
            case "":
                return Folder()
            case "s3" | "gs" | "az":
                return self.blobs(uri)
            case "hf":
                return self.hub
            case "https" | "http":
                from evalrun.storage.web import Web

                return Web()
        raise InvalidInput(
            f"Cannot open {uri}: a URI is s3://…, gs://…, az://…, hf://…, https://… or a path."
        )


def _gcs() -> Blobs:
    extras.require("gcs", ("google.cloud.storage",), "A gs:// URI")
    from evalrun.storage.gcs import Gcs

    return Gcs()


def _azure() -> Blobs:
    extras.require("azure", ("azure.storage.blob", "azure.identity"), "An az:// URI")
    from evalrun.storage.azure import Azure

    return Azure()


def _is_hidden(path: str) -> bool:
    """What editors, Excel and Spark leave beside data: .DS_Store, ~$book.xlsx, _SUCCESS."""
    return any(name.startswith((".", "~$")) or name == "_SUCCESS" for name in path.split("/"))
