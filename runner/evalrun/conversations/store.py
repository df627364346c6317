"""The single turns of conversations, stored as they finish, so that a conversation can be replayed.

A turn's key is known only once the turns before it are answered, and the model's own folder is too large
to search for each. So each topic has a folder of its own, which is read once.
"""

from evalrun.cache import chunks
from evalrun.cache.responses import ResponseCache, ResponseSpool, folder_of, tokens_of
from evalrun.cache.writer import ChunkWriter
from evalrun.core.hashing import digest
from evalrun.core.requests import Response, UsedTurn
from evalrun.storage import NotFound, Storage, uris


def folder_name(model_key: str, topic: str) -> str:
    return digest([model_key, "turns", topic])


class TurnStore:
    """In memory only. `origin` is the id of the plan that new turns are computed for."""

    def __init__(self, origin: str = "") -> None:
        self._origin = origin
        self._known: dict[str, UsedTurn] = {}
        self._added: dict[str, Response] = {}
        self._unbilled = set[str]()

    @property
    def is_empty(self) -> bool:
        return not self._known

    def get(self, key: str) -> Response | None:
        return self._added.get(key)

    def add(self, key: str, response: Response, engine_version: str) -> None:
        self._added[key] = response
        self._known[key] = UsedTurn(key, self._origin, engine_version, *tokens_of(response))
        self._unbilled.add(key)

    def use(self, key: str) -> UsedTurn:
        return self._known[key]

    def bill(self, key: str) -> bool:
        """True once for a turn that this execution computed, and never for an earlier execution's."""
        is_due = key in self._unbilled
        self._unbilled.discard(key)
        return is_due

    def close(self) -> None:
        """Its turns stay, for another loop."""


class CachedTurns(TurnStore):
    """Under output.uri, beside the model's other responses."""

    def __init__(self, storage: Storage, output_uri: str, name: str, plan_id: str) -> None:
        super().__init__(plan_id)
        cache, self._spool = ResponseCache(storage, output_uri, name), ResponseSpool()
        stored = cache.find(_keys(storage, uris.join(folder_of(output_uri), name)), self._spool)
        self._known = {key: UsedTurn(key, *each.source, *each.tokens) for key, each in stored.items()}
        self._writer = ChunkWriter(cache, plan_id).__enter__()
        execution = plan_id.partition("-")[0]
        self._unbilled = {key for key, each in self._known.items() if each.origin.startswith(execution)}

    def get(self, key: str) -> Response | None:
        return super().get(key) or (self._spool[key] if key in self._known else None)

    def add(self, key: str, response: Response, engine_version: str) -> None:
        super().add(key, response, engine_version)
        self._writer.engine_version = engine_version
        self._writer.add(key, response)

    def close(self) -> None:
        self._writer.__exit__(None, None, None)


def _keys(storage: Storage, folder: str) -> set[str]:
    keys = set[str]()
    for file in storage.walk(folder):
        if name := chunks.Name.parse(uris.below(folder, file.uri)):
            try:
                keys.update(chunks.keys_in(storage.read(file.uri, name.header_bytes)))
            except (chunks.Damaged, NotFound):
                continue  # its turns are asked again
    return keys
