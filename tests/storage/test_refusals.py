"""What S3, the hub and a web server refuse, and the fix that each message names."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from types import SimpleNamespace

import boto3
import pytest
from huggingface_hub import constants

from evalrun.core import retries
from evalrun.core.errors import InvalidInput, Unavailable
from evalrun.core.requests import Likelihood
from evalrun.launch import manifest
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution
from evalrun.stages import prepare
from evalrun.storage import Storage, web
from evalrun_api import spec
from tests.support import s3
from tests.support.runs import command

LISTING = json.dumps({"id": "a/b", "sha": "0" * 40, "siblings": [{"rfilename": "config.json"}]}).encode()


@contextmanager
def scripted(answer):
    """`answer` maps a path to a status, headers and pieces of a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.writelines(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def from_hub(monkeypatch, tmp_path):
    def read(answer, token=None):
        with scripted(answer) as url:
            monkeypatch.setattr(constants, "ENDPOINT", url)
            monkeypatch.setattr(
                constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
            )
            storage = Storage(hub_token=token)
            return storage.exists("hf://a/b/config.json") and storage.read("hf://a/b/config.json")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    return read


def test_the_hubs_rate_limit_is_waited_out_as_it_asks(from_hub, monkeypatch):
    waits = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=waits.append))
    empty = json.dumps({"id": "a/b", "sha": "0" * 40}).encode()
    answers = iter(
        [(429, {"RateLimit": '"api";r=0;t=55'}, []), (429, {"Retry-After": "7"}, []), (200, {}, [empty])]
    )
    assert (from_hub(lambda _: next(answers)), waits) == (False, [55, 7])
    with pytest.raises(Unavailable, match=r"HF_TOKEN.* raises the limit"):
        from_hub(lambda _: (429, {"Retry-After": "86400"}, []))


@pytest.mark.parametrize(
    ("status", "headers", "token", "fix"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, None, r"Accept its terms at http://.*/a/b, and give a token"),
        (403, {"X-Error-Code": "GatedRepo"}, "planted", r"account needs access: ask for it at http://.*/a/b"),
        (403, {}, "planted", "fine-grained token"),
        (
            401,
            {"X-Error-Message": "Invalid credentials in Authorization header"},
            "planted",
            "has not expired",
        ),
    ],
)
def test_a_file_that_the_hub_withholds_names_what_the_token_lacks(from_hub, status, headers, token, fix):
    with pytest.raises(InvalidInput, match=fix) as raised:
        from_hub(lambda path: (200, {}, [LISTING]) if "/api/" in path else (status, headers, []), token)
    assert (raised.value.reason, "planted" in str(raised.value)) == ("AccessDenied", False)


def test_a_download_that_never_ends_is_cut_off(monkeypatch):
    monkeypatch.setattr(web, "MAX_BYTES", 2**22)
    with (
        scripted(lambda _: (200, {}, repeat(bytes(2**16)))) as url,
        pytest.raises(InvalidInput, match="the limit"),
    ):
        Storage().read(f"{url}/rows.jsonl")


def test_each_missing_permission_is_named(bucket, s3_server, monkeypatch, tmp_path):
    Storage().write(f"{bucket}/a", b"a")
    (tmp_path / "a").touch()
    allowed = {"Effect": "Allow", "Action": ["s3:GetBucketLocation"], "Resource": ["arn:aws:s3:::*"]}
    limited = (
        boto3.Session()
        .client("sts", endpoint_url=s3_server.url, region_name="us-east-1")
        .assume_role(
            RoleArn="arn:minio:iam:::role/unused",
            RoleSessionName="limited",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [allowed]}),
        )["Credentials"]
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", limited["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", limited["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", limited["SessionToken"])
    storage = Storage()
    for permission, attempt in [
        ("ListBucket", storage.exists),
        ("GetObject", storage.read),
        ("GetObject", lambda uri: storage.s3.download(uri, tmp_path / "b")),
        ("PutObject", lambda uri: storage.write(uri, b"b")),
        ("PutObject", lambda uri: storage.write(uri, tmp_path / "a")),
        ("DeleteObject", storage.delete),
    ]:
        with pytest.raises(InvalidInput, match=f"needs s3:{permission} "):
            attempt(f"{bucket}/a")


@pytest.mark.parametrize(
    ("status", "code", "fix"),
    [
        (301, "PermanentRedirect", "Set storage.region"),
        (400, "IllegalLocationConstraintException", "Set storage.region"),
        (400, "ExpiredToken", "expired; renew"),
        (403, "RequestTimeTooSkewed", "clock"),
        (400, "InvalidBucketName", "Check spec.storage"),
    ],
)
def test_a_refusal_that_no_wait_can_mend_is_not_waited_out(monkeypatch, status, code, fix):
    """boto3 itself follows a server that names the bucket's region."""
    for name, value in s3.CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    body = f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
    with scripted(lambda _: (status, {}, [body])) as url, pytest.raises(InvalidInput, match=fix):
        Storage(spec.Storage.model_validate({"endpointUrl": url})).find("s3://bucket/x")


def test_a_dry_run_of_gc_writes_nothing(bench):
    model = {"name": "m", "endpoint": {"url": "http://endpoint.invalid/v1"}}
    path = bench.manifest(bench.evaluator("key2_qa", [{"question": "q", "target": "1"}]), model=model)
    execution = Execution(manifest.load(path), "0" * 16)
    prepare.write_plan(execution)
    store = plans.cache_of(execution, plans.load(execution).model)
    for number in range(100):
        store.add({f"key{number}": Likelihood(-1, 1)}, "plan")
    before = set(bench.folder.rglob("*"))
    assert "Would remove 100" in command("gc", bench.folder / "out", "--older-than", 0, "--dry-run").out
    assert set(bench.folder.rglob("*")) == before
