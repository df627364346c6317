import os

from evalrun.evaluators.lm_eval.sources import Sources
from evalrun.storage import Storage
from evalrun.storage.hub import Hub
from evalrun.storage.watched import WatchedStorage, version


def changed(watched):
    return [uri for uri, was in watched.versions.items() if version(Storage(), uri) != was]


def test_a_file_counts_by_its_content(tmp_path):
    (file := tmp_path / "rows").write_text("a")
    (watched := WatchedStorage(Storage())).read(str(file))
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    assert changed(watched) == []
    file.write_text("b")
    os.utime(file, ns=times)
    assert changed(watched) == [str(file)]


def test_the_hub_dataset_that_lm_eval_loads_counts_by_its_commit(tmp_path, monkeypatch):
    commits = ["first"]
    monkeypatch.setattr(Hub, "commit", lambda self, uri: commits[-1])
    watched = WatchedStorage(Storage())
    Sources(watched, tmp_path).load_dataset(lambda *_, **__: None, "team/sums")
    assert changed(watched) == []
    commits.append("second")
    assert changed(watched) == ["hf://datasets/team/sums@main"]
