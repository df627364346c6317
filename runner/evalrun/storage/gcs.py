"""Storage on Google Cloud Storage."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption

from evalrun.core.errors import InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import FileInfo, NotFound
from evalrun.storage.blobs import Blobs, refusal, split, unrenewed

_BYTES = "application/octet-stream"
_CREDENTIALS = "the pod's workload identity, or GOOGLE_APPLICATION_CREDENTIALS"


class Gcs(Blobs):
    _server = "Google Cloud Storage"

    @cached_property
    def _client(self) -> Any:
        return Client(project=None)

    def exists(self, uri: str) -> bool:
        is_name = bool(split(uri)[1]) and not uri.endswith("/")
        return is_name and bool(self._call(uri, lambda: self._blob(uri).exists()))

    def version(self, uri: str) -> str:
        def reloaded() -> Any:
            (blob := self._blob(uri)).reload()
            return blob

        return _version(self._call(uri, reloaded))

    def walk(self, folder: str) -> Iterator[FileInfo]:
        bucket, prefix = split(uris.join(folder, ""))
        try:
            blobs = self._call(folder, lambda: list(self._client.list_blobs(bucket, prefix=prefix)))
        except NotFound as error:
            raise InvalidInput(f"The bucket gs://{bucket} does not exist.", "NoSuchBucket") from error
        for blob in blobs:
            if not blob.name.endswith("/"):
                yield FileInfo(f"gs://{bucket}/{blob.name}", _version(blob))

    def download(self, uri: str, path: Path) -> None:
        self._call(uri, lambda: self._blob(uri).download_to_filename(str(path), raw_download=True))

    def read(self, uri: str, length: int | None = None) -> bytes:
        part = {} if length is None else {"start": 0, "end": length - 1}
        return bytes(self._call(uri, lambda: self._blob(uri).download_as_bytes(raw_download=True, **part)))

    def write(self, uri: str, content: bytes | Path) -> None:
        if isinstance(content, Path):
            self._call(uri, lambda: self._blob(uri).upload_from_filename(str(content)))
        else:
            self._call(uri, lambda: self._blob(uri).upload_from_string(content, _BYTES))

    def write_once(self, uri: str, content: bytes) -> bytes:
        def upload() -> None:
            with suppress(exceptions.PreconditionFailed):
                self._blob(uri).upload_from_string(content, _BYTES, if_generation_match=0)

        self._call(uri, upload)
        return self.read(uri)

    def delete(self, uri: str) -> None:
        with suppress(NotFound):
            self._call(uri, lambda: self._blob(uri).delete())

    def _blob(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self._client.bucket(bucket).blob(name)

    @contextmanager
    def _explained(self, uri: str) -> Iterator[None]:
        try:
            yield
        except exceptions.GoogleAPICallError as error:
            raise refusal(uri, self._server, error.code or 500, _CREDENTIALS) from error
        except (exceptions.RetryError, TransportError, DataCorruption, OSError) as error:
            raise Unavailable(f"Cannot reach {uri} on {self._server}: {type(error).__name__}.") from error
        except GoogleAuthError as error:
            if self._has_answered or error.retryable or isinstance(error.__cause__, TransportError):
                raise unrenewed(self._server, _CREDENTIALS) from error
            message = f"There are no valid credentials for {uri}. Check {_CREDENTIALS}."
            raise InvalidInput(message, "NoCredentials") from error


def _version(blob: Any) -> str:
    return f"{blob.size}-{blob.generation}"
