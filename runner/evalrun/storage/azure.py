"""Storage on Azure Blob Storage. A URI is az://CONTAINER/NAME, and the environment names the account."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from azure.core import exceptions
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobClient, BlobServiceClient

from evalrun.core.errors import InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import FileInfo, NotFound
from evalrun.storage.blobs import Blobs, refusal, split, unrenewed

_CONNECTION, _ACCOUNT = "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_NAME"
_CREDENTIALS = f"{_CONNECTION}, or {_ACCOUNT} with a workload identity"
_RANGES_AT_ONCE = 8

logging.getLogger("azure").setLevel(logging.ERROR)  # it logs every request


class Azure(Blobs):
    _server = "Azure Blob Storage"

    @cached_property
    def _client(self) -> BlobServiceClient:
        if connection := os.environ.get(_CONNECTION, "").strip():
            try:
                return BlobServiceClient.from_connection_string(connection)
            except ValueError:
                raise InvalidInput(f"{_CONNECTION} is not a connection string.", "NoCredentials") from None
        if account := os.environ.get(_ACCOUNT, "").strip():
            return BlobServiceClient(f"https://{account}.blob.core.windows.net", DefaultAzureCredential())
        raise InvalidInput(f"An az:// URI needs an account. Set {_CREDENTIALS}.", "NoCredentials")

    def exists(self, uri: str) -> bool:
        is_name = bool(split(uri)[1]) and not uri.endswith("/")
        return is_name and self._call(uri, lambda: self._blob(uri).exists())

    def version(self, uri: str) -> str:
        return _version(self._call(uri, lambda: self._blob(uri).get_blob_properties()))

    def walk(self, folder: str) -> Iterator[FileInfo]:
        name, prefix = split(uris.join(folder, ""))
        container = self._client.get_container_client(name)
        for blob in self._call(folder, lambda: list(container.list_blobs(prefix, include=["metadata"]))):
            # An account with a hierarchical namespace lists its folders as empty blobs.
            if not blob.name.endswith("/") and "hdi_isfolder" not in (blob.metadata or {}):
                yield FileInfo(f"az://{name}/{blob.name}", _version(blob))

    def download(self, uri: str, path: Path) -> None:
        def fetch() -> None:
            with path.open("wb") as file:
                self._blob(uri).download_blob(max_concurrency=_RANGES_AT_ONCE, decompress=False).readinto(
                    file
                )

        self._call(uri, fetch)

    def read(self, uri: str, length: int | None = None) -> bytes:
        start = None if length is None else 0
        return self._call(
            uri, lambda: self._blob(uri).download_blob(start, length, decompress=False).readall()
        )

    def write(self, uri: str, content: bytes | Path) -> None:
        def upload() -> None:
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                self._blob(uri).upload_blob(file, overwrite=True)

        self._call(uri, upload)

    def write_once(self, uri: str, content: bytes) -> bytes:
        def upload() -> None:
            with suppress(exceptions.ResourceExistsError):
                self._blob(uri).upload_blob(content, overwrite=False)

        self._call(uri, upload)
        return self.read(uri)

    def delete(self, uri: str) -> None:
        with suppress(NotFound):
            self._call(uri, lambda: self._blob(uri).delete_blob())

    def _blob(self, uri: str) -> BlobClient:
        return self._client.get_blob_client(*split(uri))

    @contextmanager
    def _explained(self, uri: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientAuthenticationError as error:
            if self._has_answered:
                raise unrenewed(self._server, _CREDENTIALS) from error
            raise refusal(uri, self._server, 403, _CREDENTIALS) from error
        except exceptions.HttpResponseError as error:
            if getattr(error, "error_code", "") == "ContainerNotFound":
                message = f"The container az://{split(uri)[0]} does not exist."
                raise InvalidInput(message, "NoSuchBucket") from error
            raise refusal(uri, self._server, error.status_code or 500, _CREDENTIALS) from error
        except exceptions.AzureError as error:
            raise Unavailable(f"Cannot reach {uri} on {self._server}: {type(error).__name__}.") from error


def _version(blob: Any) -> str:
    return f"{blob.size}-{blob.etag}".replace('"', "")
