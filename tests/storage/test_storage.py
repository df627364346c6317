import functools
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.storage import NotFound, Storage
from evalrun_api import spec
from tests.support import needs, s3

FILES = ["d/a.jsonl", "d/b.csv", "d/sub/c.jsonl", "d/.DS_Store", "d/~$b.xlsx", "d2/e.jsonl", "d[1].jsonl"]


@pytest.fixture(params=["folder", "bucket", "gs", "az"])
def root(request, tmp_path):
    root = str(tmp_path) if request.param == "folder" else request.getfixturevalue(request.param)
    storage = Storage()
    for name in FILES:
        storage.write(f"{root}/{name}", name.encode())
    return root


@pytest.fixture
def certificate(tmp_path):
    """A folder with a self-signed certificate for loopback, under the names that MinIO looks for."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-keyout", "private.key", "-out", "public.crt"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    return tmp_path


def test_a_file_a_folder_and_a_glob_stand_for_their_files(root):
    expected = {
        "d[1].jsonl": ["d[1].jsonl"],
        "d": ["d/a.jsonl", "d/b.csv", "d/sub/c.jsonl"],
        "d/*.jsonl": ["d/a.jsonl"],
        "d/**/*.jsonl": ["d/a.jsonl", "d/sub/c.jsonl"],
    }
    storage = Storage()
    assert {uri: storage.find(f"{root}/{uri}") for uri in expected} == {
        uri: [f"{root}/{name}" for name in names] for uri, names in expected.items()
    }
    with pytest.raises(NotFound):
        storage.find(f"{root}/d/a")
    with pytest.raises(NotFound):
        storage.read(f"{root}/d/absent")


@pytest.mark.parametrize("root", ["bucket", "gs", "az"], indirect=True)
def test_one_files_version_is_that_of_its_listing(root):
    storage = Storage()
    [listed] = storage.walk(f"{root}/d2")
    assert storage.blobs(root).version(listed.uri) == listed.version
    with pytest.raises(NotFound):
        storage.blobs(root).version(f"{root}/d2/absent")


def test_a_file_is_replaced_read_in_part_and_deleted(root, tmp_path_factory):
    storage, uri = Storage(), f"{root}/new/a b+é%20.bin"
    storage.write(uri, b"first")
    [before] = storage.walk(f"{root}/new")
    (file := tmp_path_factory.mktemp("upload") / "file").write_bytes(b"second one")
    storage.write(uri, file)
    [after] = storage.walk(f"{root}/new/")
    assert (after.uri, storage.read(uri, 3)) == (uri, b"sec")
    assert after.version != before.version
    with storage.local_copy(uri) as copy:
        assert copy.read_bytes() == b"second one"
    for _ in range(2):
        storage.delete(uri)
    assert not any(map(storage.exists, (uri, root, f"{root}/d", f"{root}/d/")))


def test_a_prefix_is_read_past_a_thousand_objects(bucket):
    storage = Storage()
    storage.write(f"{bucket}/first", b"")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: storage.write(f"{bucket}/rows/{n:04}.jsonl", b"{}"), range(1003)))
    assert len(storage.find(f"{bucket}/rows/*.jsonl")) == 1003


def test_a_missing_bucket_and_a_wrong_key_are_told_apart(bucket, monkeypatch):
    with pytest.raises(InvalidInput, match="bucket no-such-bucket does not exist"):
        Storage().find("s3://no-such-bucket/x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted-secret")
    with pytest.raises(InvalidInput, match="refused access") as refusal:
        Storage().find(f"{bucket}/x")
    assert "planted" not in str(refusal.value)


def test_s3_behind_a_private_ca_needs_its_bundle(certificate, monkeypatch):
    for name, value in s3.CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with s3.minio(certificate / "data", certificates=certificate) as server:
        settings = {"endpointUrl": server.url, "caBundle": (certificate / "public.crt").read_text()}
        with pytest.raises(InvalidInput, match="does not exist"):
            Storage(spec.Storage.model_validate(settings)).find("s3://absent/x")
        with pytest.raises(InvalidInput, match=r"storage\.caBundle"):
            Storage(spec.Storage.model_validate({"endpointUrl": server.url})).find("s3://absent/x")


def test_a_signed_https_url_is_scored_and_its_signature_stays_out_of_the_results(
    bench, certificate, monkeypatch
):
    bench.rows([{"question": "q", "target": "1", "reply": "1"}, {"question": "q", "reply": "1"}])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate / "public.crt", certificate / "private.key")
    handler = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=bench.folder)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/rows.jsonl?signature=planted"
        with pytest.raises(EvalrunError, match="certificate"):
            Storage().read(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate / "public.crt"))
        run = bench.score("key2_qa", url, keys={"prediction": "reply"}, maxInvalid=1)
        server.shutdown()
    assert run.values == {"math_verify": 1}
    assert "planted" not in run.out + run.err + str(run.samples)


def test_files_on_the_hub_are_listed_and_read():
    storage = Storage()
    [uri] = storage.find(f"hf://{needs.BASE_MODEL}/conf*.json")
    assert b"LlamaForCausalLM" in storage.read(uri)
