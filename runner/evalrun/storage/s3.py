"""Storage on S3 or a compatible server."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from evalrun.core import watchdog
from evalrun.core.errors import InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import FileInfo
from evalrun.storage.blobs import Blobs, split
from evalrun.storage.s3_errors import Changed, explained
from evalrun_api import spec

Answer = TypeVar("Answer")
_PATIENCE_SECONDS, _PAUSE_SECONDS = 180, 2
_PIECE_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


class S3(Blobs):
    def __init__(self, settings: spec.Storage) -> None:
        self._has_answered = False
        self._ca_file = None
        if settings.ca_bundle:
            self._ca_file = tempfile.NamedTemporaryFile(suffix=".pem", buffering=0)  # noqa: SIM115
            self._ca_file.write(settings.ca_bundle.encode())
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 5},
            connect_timeout=10,
            tcp_keepalive=True,
            max_pool_connections=32,
            # Several compatible servers refuse the newer checksums. Chunks carry their own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._client = boto3.Session().client(
                "s3",
                endpoint_url=settings.endpoint_url,
                region_name=settings.region,
                verify=self._ca_file.name if self._ca_file else None,
                config=config,
            )
        except (ValueError, exceptions.BotoCoreError) as error:
            raise InvalidInput(f"The S3 settings are wrong: {error}. Check spec.storage.") from error

    def exists(self, uri: str) -> bool:
        # Unlike HEAD, a listing says why it fails. A key sorts before all that it is a prefix of.
        bucket, key = split(uri)
        listing = self._call(uri, lambda: self._client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1))
        return not key.endswith("/") and any(found["Key"] == key for found in listing.get("Contents", []))

    def version(self, uri: str) -> str:
        bucket, key = split(uri)
        head = self._call(uri, lambda: self._client.head_object(Bucket=bucket, Key=key))
        return _version(head["ContentLength"], head["ETag"])

    def walk(self, folder: str) -> Iterator[FileInfo]:
        bucket, prefix = split(uris.join(folder, ""))
        list_page = partial(self._client.list_objects_v2, Bucket=bucket, Prefix=prefix)
        while True:
            page = self._call(folder, list_page)
            for found in page.get("Contents", []):
                if not found["Key"].endswith("/"):
                    yield FileInfo(f"s3://{bucket}/{found['Key']}", _version(found["Size"], found["ETag"]))
            if not page.get("IsTruncated"):
                return
            list_page = partial(list_page, ContinuationToken=page["NextContinuationToken"])

    def download(self, uri: str, path: Path) -> None:
        self._call(uri, lambda: self._client.download_file(*split(uri), str(path)))

    def read_range(self, file: FileInfo, start: int, end: int, write: Callable[[int, bytes], None]) -> None:
        """`write` gets each offset and piece, anew after an outage. Raises Changed for another version."""
        (bucket, key), etag = split(file.uri), file.version.partition("-")[2]

        def get() -> None:
            reply = self._client.get_object(
                Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}", IfMatch=f'"{etag}"'
            )
            with closing(reply["Body"]) as body:
                if reply["ETag"].strip('"') != etag:  # not every server heeds the condition
                    raise Changed(f"{file.uri} changed while it was read.")
                if reply["ContentLength"] != end - start:
                    message = f"The S3 server does not serve ranges of {file.uri}. Check storage.endpointUrl."
                    raise InvalidInput(message, "StorageRefused")
                offset = start
                for piece in body.iter_chunks(_PIECE_BYTES):
                    write(offset, piece)
                    offset += len(piece)

        self._call(file.uri, get)

    def streamer_variables(self) -> dict[str, str]:
        """What leads vLLM's streamer, which reads only the environment, to the same server."""
        url, region = self._client.meta.endpoint_url, self._client.meta.region_name
        variables = {"AWS_REGION": region, "AWS_DEFAULT_REGION": region} if region != "aws-global" else {}
        if not (urlsplit(url).hostname or "").endswith(".amazonaws.com"):
            variables |= {"AWS_ENDPOINT_URL": url, "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0"}
        return variables

    def read(self, uri: str, length: int | None = None) -> bytes:
        bucket, key = split(uri)
        get = partial(self._client.get_object, Bucket=bucket, Key=key)
        get = get if length is None else partial(get, Range=f"bytes=0-{length - 1}")
        return self._call(uri, lambda: get()["Body"].read())

    def write(self, uri: str, content: bytes | Path) -> None:
        bucket, key = split(uri)
        if isinstance(content, Path):
            self._call(uri, lambda: self._client.upload_file(str(content), bucket, key))
        else:
            self._call(uri, lambda: self._client.put_object(Bucket=bucket, Key=key, Body=content))

    def write_once(self, uri: str, content: bytes) -> bytes:
        bucket, key = split(uri)
        with suppress(Changed):
            put = partial(self._client.put_object, Bucket=bucket, Key=key, Body=content, IfNoneMatch="*")
            self._call(uri, put)
        return self.read(uri)

    def delete(self, uri: str) -> None:
        bucket, key = split(uri)
        self._call(uri, lambda: self._client.delete_object(Bucket=bucket, Key=key))

    def _call(self, uri: str, request: Callable[[], Answer]) -> Answer:
        """Sits out an outage. Only a person at a terminal is told at once of a server that never answered."""
        deadline, is_told = time.monotonic() + _PATIENCE_SECONDS, watchdog.is_watched()
        with watchdog.on(server := f"S3 at {uris.shown(self._client.meta.endpoint_url)}"):
            while True:
                try:
                    with explained(uri):
                        answer = request()
                except Unavailable as error:
                    if time.monotonic() > deadline or not (self._has_answered or watchdog.is_watched()):
                        raise
                    if not is_told:
                        log.info("Waiting up to %d s for %s. %s", _PATIENCE_SECONDS, server, error)
                    is_told = True
                    time.sleep(_PAUSE_SECONDS)
                else:
                    self._has_answered = True
                    return answer


def _version(size: int, etag: str) -> str:
    return f"{size}-{etag}".replace('"', "")
