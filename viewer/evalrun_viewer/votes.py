"""People's votes in an arena. Each is a file of its own, so voters cannot overwrite one another."""

import random
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from math import comb
from typing import Literal

from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.evaluators.builtin.metrics.arena.ratings import BattleLog
from evalrun.evaluators.builtin.metrics.judged import setting
from evalrun.evaluators.builtin.types import arena_winners
from evalrun.storage import uris
from evalrun_api.base import Record
from evalrun_api.summary import ArenaResult, Estimate
from evalrun_viewer.executions import StoredResult
from evalrun_viewer.plans import StoredPlan
from evalrun_viewer.results import ResultIndex
from evalrun_viewer.samples import SampleIndex

Battle = tuple[str, str, float, str]
"""Two models, the first one's share, and the cluster: clusterBy's value, or else the question."""


@dataclass(frozen=True)
class Response:
    line: int
    id: str
    model: str
    question: str
    cluster: str
    battles: list[Battle]


class Arena:
    """One arena's responses and battles, to draw pairs from and to rate with people's votes."""

    def __init__(self, index: SampleIndex, plan: StoredPlan) -> None:
        self.index, self._plan = index, plan
        self.responses = {each.line: each for each in _responses(index)}
        by_question: dict[str, dict[str, Response]] = defaultdict(dict)
        for each in self.responses.values():
            by_question[each.question].setdefault(each.model, each)
        self.contests = [list(entered.values()) for entered in by_question.values() if len(entered) > 1]

    def draw(self) -> list[Response]:
        """Every pair is equally likely, in either order."""
        [contest] = random.choices(self.contests, [comb(len(each), 2) for each in self.contests])
        return random.sample(contest, 2)

    @cached_property
    def battles(self) -> list[Battle]:
        """All that the run rated. Raises PlanMissing if it has recorded ones, and the plan is gone."""
        told_twice = (battle for each in self.responses.values() for battle in each.battles)
        judged = [battle for battle in told_twice if battle[0] < battle[1]]
        has_recorded = len(self.index.rows) - self.index.counts["invalid"] > len(self.responses)
        return [*judged, *self._recorded()] if has_recorded else judged

    def rate(self, battles: Iterable[Battle], anchor: str | None) -> tuple[dict[str, Estimate], ArenaResult]:
        standings = BattleLog()
        for first, second, share, cluster in battles:
            standings.add(first, second, [share], cluster)
        return standings.rate({each.model for each in self.responses.values()}, anchor)

    def _recorded(self) -> Iterator[Battle]:
        for row in self._plan.rows():
            if not row.error and (shares := row.keys.get("shares")):
                asked = {title: text.strip() for title, text in setting(row).items() if text.strip()}
                cluster = row.cluster or _question(asked, row.keys.get("images"))
                yield row.keys["modelA"], row.keys["modelB"], sum(shares) / len(shares), cluster


def _question(asked: dict[str, str], images: list[str] | None) -> str:
    return digest([asked, images]) if images else digest(asked) if asked else ""


def _responses(index: SampleIndex) -> Iterator[Response]:
    for row in index.rows:
        added = index.card(row.line).added
        if found := added["details"].get("elo"):
            model, question = found["model"], _question(found["asked"], found.get("images"))
            cluster = added["cluster"] or question
            decided = (each for each in found["battles"] if "score" in each)
            battles = [(model, each["opponent"], each["score"], cluster) for each in decided]
            yield Response(row.line, added["id"], model, question, cluster, battles)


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
