"""One model's responses under output.uri."""

import logging
import time
from collections.abc import Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from evalrun.requests import Response
from evalrun.storage import NotFound, Storage, uris
from evalrun.store import chunks, index
from evalrun.store.chunks import Stored

log = logging.getLogger(__name__)
_WORTH_INDEXING = 64


def folder_of(output_uri: str) -> str:
    return uris.join(output_uri, "responses", f"v{chunks.FORMAT_VERSION}")


class ResponseStore:
    def __init__(self, storage: Storage, output_uri: str, model_key: str) -> None:
        self._storage, self._folder = storage, uris.join(folder_of(output_uri), model_key)

    def add(self, responses: Mapping[str, Response], origin: str) -> None:
        name, content = chunks.pack(responses, origin, time.time_ns() // 1_000_000)
        self._storage.write(self._uri(name), content)

    def find(self, keys: Set[str]) -> dict[str, Stored]:
        """Of two responses to one key the older wins, so a doubled pod cannot change a result later."""
        found: dict[str, Stored] = {}
        with ThreadPoolExecutor(16) as pool:
            newest_first = sorted(self.chunks_with(keys), reverse=True)
            for responses in pool.map(lambda name: self._read(name, keys), newest_first):
                found.update(responses)
        return found

    def chunks_with(self, keys: Set[str]) -> list[chunks.Name]:
        if not keys:
            return []
        files = [uris.below(self._folder, entry.uri) for entry in self._storage.walk(self._folder)]
        names = {file: name for file in files if (name := chunks.Name.parse(file))}
        stored = self._index() if index.FILE in files else {}
        known = {file: stored[file] for file in names if file in stored}
        new = [file for file in names if file not in known]
        with ThreadPoolExecutor(16) as pool:
            known |= zip(new, pool.map(lambda file: self._marks(names[file]), new), strict=True)
        if len(known.keys() ^ stored.keys()) >= _WORTH_INDEXING:
            self._storage.write(self._uri(index.FILE), index.pack({k: v for k, v in known.items() if v}))
        return [names[file] for file in index.holding(known, keys)]

    def _uri(self, name: object) -> str:
        return uris.join(self._folder, str(name))

    def _index(self) -> index.Index:
        try:
            return index.unpack(self._storage.read(self._uri(index.FILE)))
        except NotFound:
            return {}

    def _marks(self, name: chunks.Name) -> bytes:
        with _unless_damaged(self._uri(name)):
            return index.marks(chunks.keys_in(self._storage.read(self._uri(name), name.header_bytes)))
        return b""

    def _read(self, name: chunks.Name, keys: Set[str]) -> dict[str, Stored]:
        with _unless_damaged(self._uri(name)):
            return dict(chunks.unpack(name, self._storage.read(self._uri(name)), keys))
        return {}


@contextmanager
def _unless_damaged(uri: str) -> Iterator[None]:
    try:
        yield
    except (chunks.Damaged, NotFound):
        log.warning("%s is damaged. Its responses count as missing; the file can be deleted.", uri)
