"""One model's responses under output.uri."""

import logging
import time
from collections.abc import Mapping, Set
from concurrent.futures import ThreadPoolExecutor

from evalrun.requests import Response
from evalrun.storage import NotFound, Storage, uris
from evalrun.store import chunks
from evalrun.store.chunks import Stored

log = logging.getLogger(__name__)


class ResponseStore:
    def __init__(self, storage: Storage, output_uri: str, model_key: str) -> None:
        self._storage = storage
        self._folder = uris.join(output_uri, "responses", f"v{chunks.FORMAT_VERSION}", model_key)

    def add(self, responses: Mapping[str, Response], origin: str) -> None:
        name, content = chunks.pack(responses, origin, time.time_ns() // 1_000_000)
        self._storage.write(uris.join(self._folder, str(name)), content)

    def find(self, keys: Set[str]) -> dict[str, Stored]:
        """Of two responses to one key the older wins, so a doubled pod cannot change a result later."""
        if not keys:
            return {}
        files = (uris.below(self._folder, entry.uri) for entry in self._storage.walk(self._folder))
        newest_first = sorted(filter(None, map(chunks.Name.parse, files)), reverse=True)
        found: dict[str, Stored] = {}
        with ThreadPoolExecutor(16) as pool:
            for responses in pool.map(lambda name: self._read(name, keys), newest_first):
                found.update(responses)
        return found

    def _read(self, name: chunks.Name, keys: Set[str]) -> dict[str, Stored]:
        uri = uris.join(self._folder, str(name))
        try:
            if keys.isdisjoint(chunks.keys_in(self._storage.read(uri, name.header_bytes))):
                return {}
            return dict(chunks.unpack(name, self._storage.read(uri), keys))
        except (chunks.Damaged, NotFound):
            log.warning("%s is damaged. Its responses count as missing; the file can be deleted.", uri)
            return {}
