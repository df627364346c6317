"""Storage on S3 or a compatible server."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import FileInfo, NotFound
from evalrun.storage.blobs import Blobs, split
from evalrun_api import spec

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_PIECE_BYTES = 4 * 2**20
_DIRECTORY_BUCKET = "--x-s3"
_CREDENTIALS = "storage.secretRef (locally, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
_BAD_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId"}
_WRONG_REGION = {
    "301",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "PermanentRedirect",
}
_PASSING = {"BadDigest", "IncompleteBody", "OperationAborted", "RequestTimeout", "SlowDown", "Throttling"}
_PERMISSIONS = {
    "ListObjectsV2": "s3:ListBucket",
    "GetObject": "s3:GetObject",
    "HeadObject": "s3:GetObject",
    "DeleteObject": "s3:DeleteObject",
    **dict.fromkeys(
        ("PutObject", "CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"), "s3:PutObject"
    ),
}


class S3(Blobs):
    def __init__(self, settings: spec.Storage) -> None:
        self._settings, self._ca_file = settings, None
        if settings.ca_bundle:
            self._ca_file = tempfile.NamedTemporaryFile(suffix=".pem", buffering=0)  # noqa: SIM115
            self._ca_file.write(settings.ca_bundle.encode())
        # Several compatible servers refuse the newer checksums. Chunks carry their own.
        self._client = self._connected("when_required")
        self._server = f"S3 at {uris.shown(self._client.meta.endpoint_url)}"

    def _connected(self, checksums: Literal["when_required", "when_supported"]) -> "S3Client":
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 5},
            connect_timeout=10,
            tcp_keepalive=True,
            max_pool_connections=32,
            request_checksum_calculation=checksums,
            response_checksum_validation="when_required",
        )
        try:
            return boto3.Session().client(
                "s3",
                endpoint_url=self._settings.endpoint_url,
                region_name=self._settings.region,
                verify=self._ca_file.name if self._ca_file else None,
                config=config,
            )
        except (ValueError, exceptions.BotoCoreError) as error:
            raise InvalidInput(f"The S3 settings are wrong: {error}. Check spec.storage.") from error

    def exists(self, uri: str) -> bool:
        bucket, key = split(uri)
        if bucket.endswith(_DIRECTORY_BUCKET):  # it lists only whole folders, and in no order
            with suppress(NotFound):
                return bool(key and not key.endswith("/") and self.version(uri))
            return False
        # Unlike HEAD, a listing says why it fails. A key sorts before all that it is a prefix of.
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
            self._put(uri, lambda: self._client.upload_file(str(content), bucket, key))
        else:
            self._put(uri, lambda: self._client.put_object(Bucket=bucket, Key=key, Body=content))

    def write_once(self, uri: str, content: bytes) -> bytes:
        bucket, key = split(uri)
        with suppress(Changed):
            self._put(
                uri, lambda: self._client.put_object(Bucket=bucket, Key=key, Body=content, IfNoneMatch="*")
            )
        return self.read(uri)

    def delete(self, uri: str) -> None:
        bucket, key = split(uri)
        self._call(uri, lambda: self._client.delete_object(Bucket=bucket, Key=key))

    def _put(self, uri: str, request: Callable[[], object]) -> None:
        try:
            self._call(uri, request)
        except NeedsChecksum:
            self._client = self._connected("when_supported")
            self._call(uri, request)

    def _explained(self, uri: str) -> AbstractContextManager[None]:
        return _explained(uri)


def _version(size: int, etag: str) -> str:
    return f"{size}-{etag}".replace('"', "")


class Changed(InvalidInput):
    """An object is no longer the version that was listed."""

    default_reason = "ObjectChanged"


class NeedsChecksum(InvalidInput):
    """A bucket with Object Lock takes no upload without one."""

    default_reason = "StorageRefused"


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    """boto3's errors in the user's terms, each with its fix. Only an Unavailable is worth another try."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(uri, error) from error
    except exceptions.NoCredentialsError as error:
        raise InvalidInput(f"No credentials for {uri}. Set {_CREDENTIALS}.", "AccessDenied") from error
    except (exceptions.SSOError, exceptions.TokenRetrievalError) as error:
        raise InvalidInput(
            f"No credentials for {uri}: {error}. Run `aws sso login`.", "AccessDenied"
        ) from error
    except exceptions.ParamValidationError as error:
        raise InvalidInput(f"{uri} is not a valid S3 URI; write s3://bucket/key.") from error
    except RecursionError as error:  # botocore asks for the region again after each redirect
        fix = "Set storage.region, and check storage.endpointUrl and its https."
        raise InvalidInput(f"S3 redirects {uri} and names no region. {fix}", "WrongRegion") from error
    except exceptions.SSLError as error:
        message = f"The S3 server's certificate is not trusted ({uri}). Put its CA in storage.caBundle."
        raise InvalidInput(message, "StorageUntrusted") from error
    except (exceptions.BotoCoreError, Boto3Error) as error:
        if isinstance(refused := error.__cause__ or error.__context__, exceptions.ClientError):  # an upload's
            raise _refusal(uri, refused) from error
        message = f"S3 did not serve {uri}: {error}. Check storage.endpointUrl and storage.region."
        raise Unavailable(message, "StorageUnavailable") from error


def _refusal(uri: str, error: exceptions.ClientError) -> EvalrunError:
    details, reply = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
    code, status = details.get("Code", ""), reply.get("HTTPStatusCode", 500)
    said = f"{code}: {str(details.get('Message') or '').rstrip('.')[:400]}".removesuffix(": ")
    if code == "NoSuchBucket":
        bucket = uri.removeprefix("s3://").partition("/")[0]
        message = f"The bucket {bucket} does not exist ({uri}). Create it, or correct the URI."
        return InvalidInput(message, "BucketNotFound")
    if code in ("NoSuchKey", "404", "InvalidRange"):
        return NotFound(f"There is no object {uri}.")
    if status == 412:
        return Changed(f"{uri} changed while it was read.")
    if code == "MissingContentMD5" or (code == "InvalidRequest" and "Content-MD5" in said):
        return NeedsChecksum(f"S3 refused to store {uri} ({said}). Check the bucket's Object Lock.")
    if code in _WRONG_REGION:
        region = reply.get("HTTPHeaders", {}).get("x-amz-bucket-region") or details.get("Region")
        fix = f"Set storage.region to {region or 'the region of the bucket'}, and check storage.endpointUrl."
        return InvalidInput(f"{uri} lies in another region ({said}). {fix}", "WrongRegion")
    if remedy := _fix_for_access(code, status, error.operation_name):
        return InvalidInput(f"S3 refused access to {uri} ({said}). {remedy}", "AccessDenied")
    if status >= 500 or status in (408, 409, 429) or code in _PASSING:
        return Unavailable(f"S3 answered {said} for {uri}.", "StorageUnavailable")
    return InvalidInput(f"S3 refused a request for {uri} ({said}). Check spec.storage.", "StorageRefused")


def _fix_for_access(code: str, status: int, operation: str) -> str | None:
    if code == "RequestTimeTooSkewed":
        return "Set this machine's clock right."
    if code == "ExpiredToken":
        return f"The credentials have expired; renew {_CREDENTIALS}."
    if code in _BAD_KEYS:
        return f"Check {_CREDENTIALS}."
    if code == "InvalidObjectState":
        return "The object is archived; restore it."
    if operation.startswith("AssumeRole") and status in (401, 403):
        return "The role's trust policy must admit the identity that the run has."
    if code.startswith("KMS.") and "Throttling" not in code and status < 500:
        return "The bucket's KMS key must be enabled, and allow kms:Decrypt and kms:GenerateDataKey."
    if status in (401, 403):
        return f"The identity in {_CREDENTIALS} needs {_PERMISSIONS.get(operation, operation)} there."
    return None
