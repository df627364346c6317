"""People's votes in an arena. Each is a file of its own, so voters cannot overwrite one another."""

import re
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.builtin.types import arena_winners
from evalrun.storage import uris
from evalrun_api.base import Record
from evalrun_viewer.arena import Arena, Battle
from evalrun_viewer.executions import StoredResult
from evalrun_viewer.results import ResultIndex


class Vote(Record):
    format_version: Literal[1] = 1
    model_a: str
    model_b: str
    winner: Literal["A", "B", "TIE"]
    responses: tuple[str, str]
    """The eval_id of each."""
    prompt: str
    at: str


class VoteStore:
    def __init__(self, results: ResultIndex) -> None:
        self._results, self._storage = results, results.storage
        self._read = lru_cache(None)(self._read_vote)
        self._arena = lru_cache(8)(Arena)

    def arena(self, stored: StoredResult, label: str) -> Arena:
        return self._arena(self._results.samples(stored, label), self._results.plan(stored, label))

    def cast(self, stored: StoredResult, label: str, ballot: str, lines: Sequence[int], winner: str) -> None:
        """A ballot that is sent twice counts once."""
        first, second = map(self.arena(stored, label).responses.get, lines)
        uri = self._uri(stored, label, ballot)
        is_pair = first and second and first.question == second.question and first.model != second.model
        if not (first and second and is_pair and uri and winner in ("A", "B", "TIE")):
            raise InvalidInput("This ballot is not one of this arena's. Open the voting page again.")
        sides = {"modelA": first.model, "modelB": second.model, "responses": (first.id, second.id)}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        vote = Vote.model_validate(sides | {"winner": winner, "prompt": first.question, "at": now})
        if not self._storage.exists(uri):
            self._storage.write(uri, vote.model_dump_json().encode())
        elif not (earlier := self._read(uri)) or vote != earlier.model_copy(update={"at": now}):
            raise InvalidInput("This vote is not stored: you have voted on this pair, and that vote stands.")

    def has(self, stored: StoredResult, label: str, ballot: str) -> bool:
        uri = self._uri(stored, label, ballot)
        return uri is not None and self._storage.exists(uri)

    def count(self, stored: StoredResult, label: str) -> tuple[list[Battle], int]:
        """The votes from all executions of the run on responses that this one has, and how many others."""
        folders = [each.folder for each in self._results.results() if each.run == stored.run]
        files = [
            each.uri for folder in folders for each in self._storage.walk(uris.join(folder, "votes", label))
        ]
        with ThreadPoolExecutor(16) as pool:
            votes = list(pool.map(self._read, filter(self._results.holds, files)))
        clusters = {each.id: each.cluster for each in self.arena(stored, label).responses.values()}
        battles = [
            (
                vote.model_a,
                vote.model_b,
                arena_winners.read(vote.winner, "winner"),
                clusters[vote.responses[0]],
            )
            for vote in votes
            if vote and clusters.keys() >= set(vote.responses)
        ]
        return battles, len(votes) - len(battles)

    def _uri(self, stored: StoredResult, label: str, ballot: str) -> str | None:
        uri = uris.join(stored.folder, "votes", label, f"{ballot}.json")
        return uri if re.fullmatch("[0-9a-f]{32}", ballot) and self._results.holds(uri) else None

    def _read_vote(self, uri: str) -> Vote | None:
        try:
            return Vote.model_validate_json(self._storage.read(uri))
        except ValueError:
            return None


def new_ballot() -> str:
    return uuid.uuid4().hex
