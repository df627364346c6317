"""One model's responses under output.uri."""

import json
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping, Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

from evalrun.cache import chunks, encoding, index
from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Episode, Generated, Held, Response, UsedTurn
from evalrun.core.spool import Spool
from evalrun.core.warnings import warn
from evalrun.storage import NotFound, Storage, uris

_WORTH_INDEXING = 64
_READS_AT_ONCE = 16
_MOST_HELD_BYTES = 2**24
# Decoding a longer one again costs little beside scoring it.
_LONGEST_HELD_BYTES = 2**13
_SECOND_SENTENCE = re.compile(r"\S(?:[.!?\u3002]|\s*\n)\s*\S|assistantfinal")


class ResponseSpool:
    def __init__(self) -> None:
        self._held: dict[str, Response] = {}
        self._held_bytes = 0
        self._lines = Spool[bytes]()
        self._numbers: dict[str, int] = {}

    def add(self, key: str, response: Response, line: bytes) -> None:
        """`line` is the response as a chunk holds it."""
        if len(line) <= _LONGEST_HELD_BYTES and self._held_bytes < _MOST_HELD_BYTES:
            self._held[key] = response
            self._held_bytes += len(line)
        else:
            self._numbers[key] = self._lines.add(line)

    def __getitem__(self, key: str) -> Response:
        if key in self._held:
            return self._held[key]
        return cast(Response, encoding.decode(json.loads(self._lines[self._numbers[key]])))


class Stored(NamedTuple):
    """What is known of a stored response, without its text."""

    source: chunks.Producer
    tokens: tuple[int, int]
    changes: tuple[str, ...]
    turns: list[UsedTurn] | None = None
    """Of a conversation."""


def tokens_of(response: Response) -> tuple[int, int]:
    return response.prompt_tokens, response.output_tokens if isinstance(response, Generated) else 0


def folder_of(output_uri: str) -> str:
    return uris.join(output_uri, "responses", "v1")


class ResponseCache:
    def __init__(self, storage: Storage, output_uri: str, model_key: str, is_remote: bool = False) -> None:
        self._is_remote = is_remote
        self._storage, self._folder = storage, uris.join(folder_of(output_uri), model_key)

    def add(self, responses: Mapping[str, Response], origin: str, engine_version: str = "") -> None:
        source = chunks.Producer(origin, engine_version)
        name, content = chunks.pack(responses, source, time.time_ns() // 1_000_000)
        self._storage.write(self._uri(name), content)

    def find(self, keys: Set[str], spool: ResponseSpool | None = None) -> dict[str, Stored]:
        """The responses themselves go into `spool`, for a caller that needs them.

        Of two responses to one key the older wins, so a doubled pod cannot change a result later.
        """
        found: dict[str, Stored] = {}
        for name, reading in self._read_ahead(sorted(self.chunks_with(keys))):
            with _unless_damaged(self._uri(name)):
                source, lines = chunks.unpack(name, reading.result())
                for key, line in lines:
                    if key in keys and key not in found:
                        response = encoding.decode(json.loads(line))
                        if self._is_outdated(source, response):
                            continue
                        turns = (
                            [UsedTurn(*each) for each in response.turns] if type(response) is Held else None
                        )
                        found[key] = Stored(source, tokens_of(response), tuple(response.changes), turns)
                        if spool:
                            spool.add(key, response, line)
        return found

    def chunks_with(self, keys: Set[str], keeps_index: bool = True) -> list[chunks.Name]:
        if not keys:
            return []
        files = [uris.below(self._folder, entry.uri) for entry in self._storage.walk(self._folder)]
        names = {file: name for file in files if (name := chunks.Name.parse(file))}
        stored = self._index() if index.FILE in files else {}
        known = {file: stored[file] for file in names if file in stored}
        new = [file for file in names if file not in known]
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            known |= zip(new, pool.map(lambda file: self._marks(names[file]), new), strict=True)
        if keeps_index and len(known.keys() ^ stored.keys()) >= _WORTH_INDEXING:
            self._storage.write(self._uri(index.FILE), index.pack({k: v for k, v in known.items() if v}))
        return [names[file] for file in index.holding(known, keys)]

    def _is_outdated(self, source: chunks.Producer, response: Response) -> bool:
        if type(response) is Episode:  # earlier releases kept tools' results for all plans
            return True
        is_of_first_release = source.engine_version == chunks.UNKNOWN_ENGINE
        return self._is_remote and is_of_first_release and may_hide_thinking(response)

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

    def _read_ahead(self, names: list[chunks.Name]) -> Iterator[tuple[chunks.Name, "Future[bytes]"]]:
        """Executor.map would hold every chunk that was read and not yet asked for."""
        reading = deque[tuple[chunks.Name, "Future[bytes]"]]()
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            for name in names:
                reading.append((name, pool.submit(self._storage.read, self._uri(name))))
                if len(reading) == _READS_AT_ONCE:
                    yield reading.popleft()
            yield from reading


@contextmanager
def _unless_damaged(uri: str) -> Iterator[None]:
    try:
        yield
    except (chunks.Damaged, NotFound):
        warn(f"{uri} is damaged. Its responses count as missing; the file can be deleted.")


def may_hide_thinking(response: Response) -> bool:
    """Version 0.1.0 let a server drop thinking markers, so an endpoint's reply may hide a thought.

    Not where the thinking is apart or marked, nor in one sentence or a JSON value alone.
    """
    if not isinstance(response, Generated) or response.reasoning:
        return False
    if response.finish == "length":
        return True
    with suppress(ValueError, RecursionError):
        json.loads(response.text)
        return False
    has_marks = "assistantfinal" not in response.text and split_thinking(response.text).thinking
    return not has_marks and bool(_SECOND_SENTENCE.search(response.text))
