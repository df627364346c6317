import os

import pytest

from evalrun.models import sources
from evalrun.storage import Storage


@pytest.mark.parametrize("time", [0, 1_700_000_000])
def test_one_changed_byte_is_seen_where_times_are_set(tmp_path, time):
    def pinned(name, content):
        (folder := tmp_path / name).mkdir()
        for file, text in (("config.json", b"{}"), ("model.safetensors", content)):
            (folder / file).write_bytes(text)
            os.utime(folder / file, (time, time))
        found = sources.pin(Storage(), str(folder), None, trusted=False, weights=True)
        assert sources.fetch(Storage(), found) == str(folder)
        return found.identity

    weights = bytes(2**23)
    assert pinned("a", weights) == pinned("copy", weights) != pinned("b", weights[:-1] + b"\1")
