"""Downloading a model from a real S3 server."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evalrun.core.errors import RunFailed, Unavailable
from evalrun.engines.vllm import environment
from evalrun.models import s3_cache, sources
from evalrun.storage import Storage, s3

FILES = {
    "config.json": b"{}",
    "empty.txt": b"",
    "model-1.safetensors": random.Random(1).randbytes(10_001),
    "model-2.safetensors": random.Random(2).randbytes(3000),
}


@pytest.fixture
def source(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "volume"))
    monkeypatch.setattr(s3_cache, "_RANGE_BYTES", 1000)
    monkeypatch.setattr(s3, "_PIECE_BYTES", 300)
    monkeypatch.setattr(s3_cache, "_WRITE_BYTES", 70)
    storage = Storage()
    for name, content in FILES.items():
        storage.write(f"{bucket}/model/{name}", content)
    return sources.pin(storage, f"{bucket}/model", None, trusted=False, weights=True)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.name != ".lock"}


def test_shards_on_one_volume_download_each_range_once(source):
    ranges, shards = [], [Storage() for _ in range(3)]
    for shard in shards:
        shard.s3._client.meta.events.register(
            "before-send.s3.GetObject", lambda request, **_: ranges.append(request)
        )
    with ThreadPoolExecutor() as pool:
        [folder] = set(pool.map(lambda shard: sources.fetch(shard, source), shards))
    assert contents(folder) == FILES
    assert len(ranges) == 1 + 11 + 3


def test_what_a_killed_pod_left_is_replaced(source):
    (folder := s3_cache.folder_of(source.identity)).mkdir(parents=True)
    (folder / ".0123.part").write_bytes(b"half")
    (folder / "model-1.safetensors").write_bytes(b"cut short")
    assert contents(sources.fetch(Storage(), source)) == FILES


def test_weights_that_were_replaced_are_refused_and_not_kept(source):
    Storage().write(f"{source.uri}/model-2.safetensors", bytes(3000))
    with pytest.raises(RunFailed, match=r"model-2\.safetensors changed after the run began"):
        sources.fetch(Storage(), source)
    assert contents(s3_cache.folder_of(source.identity)).items() < FILES.items()


def test_a_cache_that_cannot_be_written_is_named(source, tmp_path):
    (tmp_path / "volume").touch()
    with pytest.raises(Unavailable, match="Point HF_HOME"):
        sources.fetch(Storage(), source)


def test_vllm_compiles_onto_the_volume_unless_the_machine_has_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "volume"))
    assert environment.caches()["VLLM_CACHE_ROOT"] == str(tmp_path / "volume/evalrun/vllm")
    (tmp_path / "vllm").mkdir()
    assert environment.caches() == {}
