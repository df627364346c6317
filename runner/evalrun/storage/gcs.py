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

from evalrun.core import watchdog
from evalrun.core.errors import InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import FileInfo
from evalrun.storage.blobs import Blobs, refusal, split

_SERVER = "Google Cloud Storage"
_CREDENTIALS = "the pod's workload identity, or GOOGLE_APPLICATION_CREDENTIALS"


class Gcs(Blobs):
    @cached_property
    def _client(self) -> Any:
        return Client(project=None)

    def exists(self, uri: str) -> bool:
        with _explained(uri):
            return bool(split(uri)[1]) and not uri.endswith("/") and bool(self._blob(uri).exists())

    def version(self, uri: str) -> str:
        with _explained(uri):
            (blob := self._blob(uri)).reload()
        return _version(blob)

    def walk(self, folder: str) -> Iterator[FileInfo]:
        bucket, prefix = split(uris.join(folder, ""))
        with _explained(folder):
            try:
                blobs = list(self._client.list_blobs(bucket, prefix=prefix))
            except exceptions.NotFound as error:
                raise InvalidInput(f"The bucket gs://{bucket} does not exist.", "NoSuchBucket") from error
        for blob in blobs:
            if not blob.name.endswith("/"):
                yield FileInfo(f"gs://{bucket}/{blob.name}", _version(blob))

    def download(self, uri: str, path: Path) -> None:
        with _explained(uri):
            self._blob(uri).download_to_filename(str(path), raw_download=True)

    def read(self, uri: str, length: int | None = None) -> bytes:
        part = {} if length is None else {"start": 0, "end": length - 1}
        with _explained(uri):
            return bytes(self._blob(uri).download_as_bytes(raw_download=True, **part))

    def write(self, uri: str, content: bytes | Path) -> None:
        with _explained(uri):
            if isinstance(content, Path):
                self._blob(uri).upload_from_filename(str(content))
            else:
                self._blob(uri).upload_from_string(content, "application/octet-stream")

    def write_once(self, uri: str, content: bytes) -> bytes:
        with _explained(uri), suppress(exceptions.PreconditionFailed):
            self._blob(uri).upload_from_string(content, "application/octet-stream", if_generation_match=0)
        return self.read(uri)

    def delete(self, uri: str) -> None:
        with _explained(uri), suppress(exceptions.NotFound):
            self._blob(uri).delete()

    def _blob(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self._client.bucket(bucket).blob(name)


def _version(blob: Any) -> str:
    return f"{blob.size}-{blob.generation}"


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        with watchdog.on(_SERVER):
            yield
    except exceptions.GoogleAPICallError as error:
        raise refusal(uri, _SERVER, error.code or 500, _CREDENTIALS) from error
    except (exceptions.RetryError, TransportError, DataCorruption, OSError) as error:
        raise Unavailable(f"Cannot reach {uri} on {_SERVER}: {type(error).__name__}.") from error
    except GoogleAuthError as error:
        message = f"There are no valid credentials for {uri}. Check {_CREDENTIALS}."
        raise InvalidInput(message, "NoCredentials") from error
