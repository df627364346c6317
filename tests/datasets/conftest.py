import pytest

from evalrun.datasets import read_records
from evalrun.storage import Storage
from evalrun_api.evaluator import Dataset


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Saves a file if given its content, and reads the records at that name."""
    monkeypatch.chdir(tmp_path)

    def read(name, content=None, wanted=("question", "target"), **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records(Storage(), Dataset.model_validate({"uri": name, **settings}), wanted))

    return read


@pytest.fixture
def rows(read):
    return lambda *args, **settings: [record.columns for record in read(*args, **settings)]
