"""Buckets that take less than S3's usual ones."""

import uuid

import pytest
from botocore.awsrequest import AWSResponse
from botocore.stub import Stubber

from evalrun.storage import Storage, s3
from evalrun_api import spec

# AWS's answer. MinIO keeps locks, but asks for no checksum.
LOCKED = {
    "Code": "InvalidRequest",
    "Message": "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with Object "
    "Lock parameters",
}


@pytest.mark.parametrize("way", ["bytes", "file", "once"])
def test_a_bucket_with_object_lock_gets_checksums(bucket, s3_server, monkeypatch, tmp_path, way):
    client, name = s3_server.client(), uuid.uuid4().hex
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    connected, refused = s3.S3._connected, []

    def as_aws(params, **_):
        if not params["context"].get("checksum", {}).get("request_algorithm"):
            refused.append(params["url"])
            return AWSResponse("", 400, {}, None), {
                "Error": LOCKED,
                "ResponseMetadata": {"HTTPStatusCode": 400},
            }
        return None

    def strict(self, checksums):
        (made := connected(self, checksums)).meta.events.register("before-call.s3.PutObject", as_aws)
        return made

    monkeypatch.setattr(s3.S3, "_connected", strict)
    (file := tmp_path / "content").write_bytes(b"kept")
    storage = Storage()
    for uri in (f"s3://{name}/a", f"s3://{name}/b"):
        (storage.write_once if way == "once" else storage.write)(uri, file if way == "file" else b"kept")
        assert storage.read(uri) == b"kept"
    assert len(refused) == 1


def test_a_directory_bucket_is_listed_only_by_whole_folders(bucket):
    name, store = "evals--usw2-az1--x-s3", s3.S3(spec.Storage(region="us-west-2"))
    with Stubber(store._client) as stub:
        stub.add_response("head_object", {"ContentLength": 1, "ETag": '"a"'}, {"Bucket": name, "Key": "r/a"})
        stub.add_client_error("head_object", "404", http_status_code=404)
        stub.add_response("list_objects_v2", {}, {"Bucket": name, "Prefix": "r/"})
        assert store.exists(f"s3://{name}/r/a")
        assert not store.exists(f"s3://{name}/r")
        assert list(store.walk(f"s3://{name}/r")) == []
