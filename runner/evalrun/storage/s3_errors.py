"""boto3's errors in the user's terms, each with its fix. Only an Unavailable is worth another try."""

from collections.abc import Iterator
from contextlib import contextmanager

from boto3.exceptions import Boto3Error
from botocore import exceptions

from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.storage.backend import NotFound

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


class Changed(InvalidInput):
    """An object is no longer the version that was listed."""

    default_reason = "ObjectChanged"


class NeedsChecksum(InvalidInput):
    """A bucket with Object Lock takes no upload without one."""

    default_reason = "StorageRefused"


@contextmanager
def explained(uri: str) -> Iterator[None]:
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
