import base64
import json
import os
from pathlib import Path

import pytest

from evalrun.core.errors import InvalidInput, RunFailed
from evalrun.models import sources
from evalrun.storage import Storage, blobs
from tests.support import emulators, models


@pytest.fixture(params=["gs", "az"])
def root(request, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("model"))


def upload(folder, uri):
    for file in Path(folder).iterdir():
        Storage().write(f"{uri}/{file.name}", file)


@pytest.mark.model
def test_a_run_with_its_model_rows_and_results_in_a_bucket_equals_a_local_one(bench, model, root):
    import evalrun

    upload(model, f"{root}/model")
    rows = Path(bench.folder, "rows.jsonl")
    rows.write_text("".join(json.dumps({"text": f"The number {n} is next."}) + "\n" for n in range(4)))
    Storage().write(f"{root}/rows.jsonl", rows)

    def scores(model, rows, output):
        evaluator = {"label": "text", "evalType": "key1_text_score", "dataset": {"uri": str(rows)}}
        return evalrun.evaluate(model, [evaluator], output=str(output)).evaluators["text"].metrics

    there = scores(f"{root}/model", f"{root}/rows.jsonl", f"{root}/out")
    assert there == scores(model, rows, Path(bench.folder, "out"))
    assert Storage().find(f"{root}/out/**/summary.json")


def test_weights_that_changed_since_the_pin_are_refused(model, root):
    upload(model, f"{root}/model")
    pinned = sources.pin(Storage(), f"{root}/model", None, trusted=False, weights=True)
    Storage().write(f"{root}/model/model.safetensors", b"others")
    with pytest.raises(RunFailed, match="changed after the run began"):
        sources.fetch(Storage(), pinned)


def test_a_missing_bucket_is_named(root):
    with pytest.raises(InvalidInput, match="://no-such-bucket does not exist"):
        Storage().find(f"{root[:5]}no-such-bucket/x")


def test_of_two_writers_on_azure_the_first_wins(az):
    assert [Storage().write_once(f"{az}/claim", each) for each in (b"a", b"b")] == [b"a", b"a"]


def test_azures_credentials_are_named_and_never_shown(az, azurite, monkeypatch):
    key = base64.b64encode(b"planted").decode()
    wrong = {
        emulators.connection_string(azurite, key): "refused access",
        key: "not a connection",
        "": "needs",
    }
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME", raising=False)
    for connection, words in wrong.items():
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        with pytest.raises(InvalidInput, match=words) as refusal:
            Storage().find(f"{az}/x")
        assert "AZURE_STORAGE_CONNECTION_STRING" in str(refusal.value)
        assert key not in str(refusal.value)


def failing_to_renew(root, storage, failures):
    """The store's real client, whose token cannot be renewed as often as `failures` has items."""
    if root.startswith("gs://"):
        from google.auth.credentials import AnonymousCredentials
        from google.auth.exceptions import RefreshError
        from google.cloud.storage import Client

        class Expiring(AnonymousCredentials):
            def before_request(self, *_):
                if failures:
                    raise RefreshError(failures.pop())

        client = Client(project="test", credentials=Expiring())
    else:
        from azure.core.exceptions import ClientAuthenticationError
        from azure.storage.blob import BlobServiceClient

        def renew(request):
            if failures:
                raise ClientAuthenticationError(failures.pop())

        connection = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
        client = BlobServiceClient.from_connection_string(connection, raw_request_hook=renew, retry_total=0)
    storage.blobs(root)._client = client


def test_a_token_that_has_worked_and_cannot_be_renewed_is_waited_for(root, monkeypatch):
    monkeypatch.setattr(blobs, "_PAUSE_SECONDS", 0)
    failing_to_renew(root, storage := Storage(), failures := ["no token"] * 5)
    with pytest.raises(InvalidInput, match=r"credentials|refused access"):
        storage.write(f"{root}/a", b"first")
    failures.clear()
    storage.write(f"{root}/a", b"first")
    failures += ["no token"] * 5
    storage.write(f"{root}/a", b"second")
    assert (storage.read(f"{root}/a"), failures) == (b"second", [])
